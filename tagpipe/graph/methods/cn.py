"""Common neighbours (Liben-Nowell and Kleinberg 2003). It is a control for link prediction, and reads no text."""

from tagpipe.graph.methods.raw import Raw


class CN(Raw):
    """The task of links counts the neighbours itself. The embeddings, which it does not read, are the features."""

    uses_edges = True
    uses_features = False
