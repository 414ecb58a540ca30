"""GRACE, from "Deep Graph Contrastive Representation Learning" (Zhu et al. 2020)."""

from tagpipe.graph.contrastive import ContrastiveMethod


class GRACE(ContrastiveMethod):
    """InfoNCE between two views that drop edges and feature columns at uniform rates.

    Each update draws two views, and passes both through one backbone and one projector, which gives the rows u and v.
    A node's row in the other view is its positive, and all other nodes' rows in both views are its negatives:

        loss(u_i) = −log [ s(u_i, v_i) / (Σ_j s(u_i, v_j) + Σ_{j≠i} s(u_i, u_j)) ],   s(a, b) = exp(cos(a, b) / τ)

    The loss is the mean over all u_i and v_i. `ContrastiveMethod` is this algorithm, so that GCA and users' methods can
    each replace one step of it: `view_sampler` draws the views, `sides` computes u and v, and `loss` is the equation.

    Args:
        in_channels: The number of feature columns.
        settings: Among them `edge_drop` and `column_drop`, the rates for each view; `temperature`, which is τ; and
            `negatives`, the number of sampled rows that estimate the denominator, or 0 for the exact sum.
    """
