"""The loss as users call it in a training loop of their own."""

from collections.abc import Hashable, Sequence
from math import isfinite

import numpy as np
import torch
from torch import Tensor

from tagpipe.graph.corrections.ifl import IFL
from tagpipe.graph.corrections.nap import NaP
from tagpipe.graph.losses.whole_graph import WholeGraphInfoNCE
from tagpipe.runtime.arguments import checks_arguments
from tagpipe.runtime.errors import TagpipeError, log


@checks_arguments()
def info_nce(u: Tensor, v: Tensor, temperature: float) -> Tensor:
    """GRACE's exact InfoNCE loss, in linear memory.

    Args:
        u: The first view's output, [N, h]. Its rows are scaled to length 1 here.
        v: The second view's.
        temperature: τ.

    Example:
        >>> import torch
        >>> round(tagpipe.info_nce(torch.eye(2), torch.eye(2), temperature=1.0).item(), 3)
        0.551
    """
    return ContrastiveLoss(temperature)(u, v)


class ContrastiveLoss(WholeGraphInfoNCE):
    """InfoNCE with optional corrections, for a training loop: call it once an epoch with the two views' outputs.

    Every call needs the same nodes in the same order. One under `torch.no_grad()` does not count as an epoch.

    Args:
        temperature: τ.
        negatives: 0 for the exact loss, or the number of random rows that estimate each denominator.
        ifl: Add IFL's mined pairs as weighted positives.
        nap: Add NaP's cross-domain pairs to the numerator.
        domains: One value for each node, which NaP needs.
        seed: Fixes the sampled rows and the order among ties.

    Example:
        >>> import torch
        >>> loss = tagpipe.ContrastiveLoss(0.5, ifl=tagpipe.IFL(warmup_epochs=0, budget=2))
        >>> value = loss(torch.randn(10, 4), torch.randn(10, 4))
        >>> loss.pairs_used
        {'ifl': 40}
    """

    @checks_arguments()
    def __init__(
        self,
        temperature: float,
        *,
        negatives: int = 0,
        ifl: IFL | None = None,
        nap: NaP | None = None,
        domains: Tensor | Sequence[Hashable] | None = None,
        seed: int = 0,
    ) -> None:
        if isinstance(temperature, str | None) or not (isfinite(temperature) and temperature > 0):
            raise TagpipeError(f"The temperature must be above 0, not {temperature!r}.")
        if isinstance(negatives, str | None) or negatives < 0 or 0 < negatives < 4:
            raise TagpipeError(f"negatives must be 0, for the exact loss, or at least 4, not {negatives!r}.")
        for name, given, kind in (("ifl", ifl, IFL), ("nap", nap, NaP)):
            if given is not None and not isinstance(given, kind):
                raise TagpipeError(f"{name} takes its settings, as in {name}=tagpipe.{kind.__name__}(), not {given!r}.")
        corrections = [each.correction() for each in (ifl, nap) if each]
        super().__init__(temperature, negatives, corrections, _domain_codes(domains) if nap else None, seed)


def _domain_codes(domains: Tensor | Sequence[Hashable] | None) -> Tensor:
    values = domains.tolist() if isinstance(domains, Tensor | np.ndarray) else domains
    if (
        values is None
        or isinstance(values, str)
        or any(each is None or isinstance(each, list) or each != each for each in values)
    ):
        raise TagpipeError(
            "NaP needs `domains`: a flat list or tensor with each node's domain, such as its site or year."
        )
    codes: dict[Hashable, int] = {}
    coded = torch.tensor([codes.setdefault(value, len(codes)) for value in values])
    if len(codes) < 2:
        raise TagpipeError("NaP needs at least two domains, and every node is in the same one. Choose other domains.")
    if len(codes) == len(coded):
        log.warning("Every node is a domain of its own, so NaP takes every pair as cross-domain. Group the values.")
    return coded
