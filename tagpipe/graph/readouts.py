"""What the probe is shown of a trained backbone. Which one serves depends on the graph and the number of labels."""

import torch
from torch import Tensor

from tagpipe.core.settings import Settings
from tagpipe.graph.adjacency import ppr
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.loss import unit_rows
from tagpipe.graph.sparse import Sparse
from tagpipe.graph.tiles import strips

FEW_LABELS = 2  # for each class, on average
MOST_SIMILAR, NODES_PER_SIMILAR = 30, 40


def candidate_readouts(inputs: Inputs, settings: Settings, labels_per_class: float) -> list[str]:
    """The readouts worth trying on validation. The first is the one to use without it."""
    if settings.readout != "auto":
        return [settings.readout]
    if settings.backbone != "smooth":
        return ["learned"]
    smoothing = ["clustered", "joined"] if labels_per_class <= FEW_LABELS else ["joined"]
    return [*smoothing, "hops", "features"] if neighbours_are_alike(inputs) else ["features", "hops", *smoothing]


def neighbours_are_alike(inputs: Inputs, most_edges: int = 20_000) -> bool:
    """Whether linked nodes have more similar features than random ones, by three standard errors. No label is read."""
    adjacency, x = inputs.adjacency, inputs.dense_x
    once = (adjacency.source < adjacency.target).nonzero()[:, 0]
    once = once[:: -(-len(once) // most_edges) or 1]
    if len(once) < 2:
        return False
    mean = x.mean(0)
    products = torch.cat(
        [((x[adjacency.source[part]] - mean) * (x[adjacency.target[part]] - mean)).sum(1) for part in once.split(2048)]
    )
    return bool(products.mean() > 3 * products.std() / len(once) ** 0.5)


def read_out(name: str, learned: Tensor, inputs: Inputs) -> Tensor:
    """
    learned    the backbone's output, as in the papers
    joined     that, beside the smoothed and the unsmoothed features, for a probe with labels enough to weigh them
    clustered  that, smoothed over each node's most similar nodes, so that one label speaks for a whole cluster
    hops       the features and their first two hops side by side, where neighbours inform without agreeing
    features   the features alone, where the edges say nothing of the labels
    """
    if name == "learned":
        return learned
    x = inputs.dense_x
    if name == "features":
        return x
    if name == "hops":
        hop = inputs.adjacency.whole @ x
        return torch.cat([x, unit_rows(hop), 0.5 * unit_rows(inputs.adjacency.whole @ hop)], dim=1)
    if name == "joined":
        return torch.cat([0.3 * _centred(learned), unit_rows(inputs.smoothed), 0.5 * x], dim=1)
    learned = _centred(learned)
    return _centred(ppr(_similarity_graph(learned), learned))


def _centred(rows: Tensor) -> Tensor:
    rows = unit_rows(rows)
    return unit_rows(rows - rows.mean(0))


def _similarity_graph(rows: Tensor) -> Sparse:
    """The mean over each row's most similar rows, itself among them."""
    size = len(rows)
    count = 1 + min(MOST_SIMILAR, size // NODES_PER_SIMILAR)
    similar = torch.cat([strip.topk(count, sorted=False).indices for _, strip in strips(rows, rows)]).flatten()
    own = torch.arange(size, device=rows.device).repeat_interleave(count)
    return Sparse.from_entries(own, similar, rows.new_full(own.shape, 1 / count), (size, size))
