"""Train, compare, tune and predict: the only place where the stages meet."""
