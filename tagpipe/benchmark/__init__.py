"""Hides some labels, fits a pipeline and scores its answers: train, compare, tune and diagnose."""
