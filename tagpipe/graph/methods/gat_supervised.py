"""A supervised GAT (Veličković et al. 2018), as a reference."""

from tagpipe.graph.method import SupervisedMethod


class SupervisedGAT(SupervisedMethod):
    name = "gat"

    class Settings(SupervisedMethod.Settings):
        backbone: str = "gat"
