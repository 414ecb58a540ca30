"""The ensemble head, which `tagpipe label` uses. docs/ensemble.md describes it."""

from tagpipe.heads.ensemble.head import Ensemble

__all__ = ["Ensemble"]
