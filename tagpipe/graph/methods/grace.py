"""GRACE (Zhu et al. 2020): InfoNCE between two views that drop edges and feature columns at uniform rates."""

from tagpipe.graph.contrastive import ContrastiveMethod


class GRACE(ContrastiveMethod):
    pass
