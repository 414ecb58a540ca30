"""The ensemble head, which `tagpipe label` uses. docs/labelling/ensemble.md describes it."""

from tagpipe.labelling.ensemble.head import Ensemble

__all__ = ["Ensemble"]
