"""Labelling a user's graph: the given labels, an assessment of the answers, what to label next, and explanations."""
