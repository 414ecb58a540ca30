"""A supervised GCN (Kipf and Welling 2017), as a reference."""

from tagpipe.graph.method import SupervisedMethod


class SupervisedGCN(SupervisedMethod):
    name = "gcn"

    class Settings(SupervisedMethod.Settings):
        backbone: str = "gcn"
