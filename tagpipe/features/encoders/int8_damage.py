"""Whether int8 has damaged a model's vectors, judged in the scaling that the pipeline gives them."""

from collections.abc import Sequence

import numpy as np
import torch

from tagpipe.features.prompts import Prompt
from tagpipe.features.recipe import Recipe, UnusableRecipes
from tagpipe.features.scaling import scaled_alone

CHECKED_TEXTS = 16
MIN_SCALED_TEXTS = 4  # fewer distinct vectors give no usable mean and spread
MIN_COSINE = 0.8  # the lowest that we have seen is 0.90, in SmolLM2's layer 12 on short texts


def checked_prompts(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Return a few distinct prompts, from all over the list."""
    distinct = list(dict.fromkeys(prompts))
    return distinct[:: -(-len(distinct) // CHECKED_TEXTS)]


def likeness(rounded: np.ndarray, exact: np.ndarray) -> float:
    """Return the mean cosine of matching rows. Raw rows share a mean and a few huge columns, which hide the rest."""
    if len(np.unique(exact.round(3), axis=0)) >= MIN_SCALED_TEXTS:
        rounded, exact = (np.asarray(scaled_alone(rows)) for rows in (rounded, exact))
    return float(torch.cosine_similarity(torch.tensor(rounded), torch.tensor(exact)).mean())


def refuse_damage(recipes: Sequence[Recipe], rounded: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> None:
    cosines = [likeness(*pair) for pair in zip(rounded, exact, strict=True)]
    if damaged := [index for index, cosine in enumerate(cosines) if not cosine >= MIN_COSINE]:
        first = recipes[damaged[0]]
        raise UnusableRecipes(
            damaged,
            f"int8 damages the vectors of {first.model} at layer {first.layer} with {first.pooling} pooling: once "
            f"scaled, their cosine to float32's is {cosines[damaged[0]]:.2f}, and {MIN_COSINE} is needed. Use "
            "--dtype float32, or another layer.",
        )
