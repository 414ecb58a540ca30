"""Hides some labels, fits a pipeline and scores its answers: screen, train, compare, tune and diagnose."""
