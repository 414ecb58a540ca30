"""NaP, from "Negative as Positive": the most similar cross-domain pairs join InfoNCE's numerator.

loss(u_i) = −log [ (s(u_i, v_i) + Σ_j m(i, j) · (s(u_i, v_j) + s(u_i, u_j))) / D(u_i) ]
"""

from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from tagpipe.config.component import Range, SearchSpace
from tagpipe.config.records import Arguments
from tagpipe.config.settings import Ratio
from tagpipe.graph.losses.correction import Correction
from tagpipe.graph.losses.cutoff import Cutoff, find_cutoff

Ranking = Literal["between", "within"]


class NaPCorrection(Correction):
    name = "nap"
    needs_domains = True

    class Settings(Correction.Settings):
        nap_warmup: NonNegativeInt | None = None  # a quarter of the epochs
        nap_ratio: Ratio = 0.05
        nap_ranking: Ranking = "between"

    settings: Settings

    def __init__(self, settings: Settings, epochs: int) -> None:
        super().__init__(settings, epochs)
        self.warmup = epochs // 4 if settings.nap_warmup is None else settings.nap_warmup

    def search_space(self) -> SearchSpace:
        return {"nap_warmup": Range(0, 3 * self.epochs // 4), "nap_ratio": Range(0.002, 0.8, log=True)}

    def pairing(
        self, u: Tensor, v: Tensor, domains: Tensor | None, candidates: int, generator: torch.Generator
    ) -> Cutoff | None:
        assert domains is not None
        within = self.settings.nap_ranking == "within"
        return find_cutoff(u, u if within else v, domains, candidates, self.settings.nap_ratio, generator, within)

    def warn_about_pairs(self, pairs: int, largest: float = 0.0, capped: bool = False) -> None:
        if pairs == 0:
            ratio = self.settings.nap_ratio
            self.warn_once("none", f"NaP chose no pairs at a ratio of {ratio}. Raise the ratio (nap_ratio).")


_DEFAULTS = NaPCorrection.Settings()


class NaP(Arguments):
    """NaP's settings, for `ContrastiveLoss`.

    Args:
        warmup_epochs: The epochs of plain InfoNCE before NaP starts.
        ratio: r, as a share of all cross-domain pairs.
        ranking: `between` ranks pairs by u_i · v_j, as the paper does, and `within` by u_i · u_j, as its code does.

    Example:
        >>> tagpipe.NaP(warmup_epochs=10).ratio
        0.05
    """

    warmup_epochs: NonNegativeInt = 50
    ratio: Ratio = _DEFAULTS.nap_ratio
    ranking: Ranking = _DEFAULTS.nap_ranking

    def correction(self) -> NaPCorrection:
        values = {f"nap_{key.removesuffix('_epochs')}": value for key, value in self}
        return NaPCorrection(NaPCorrection.Settings(**values), 0)
