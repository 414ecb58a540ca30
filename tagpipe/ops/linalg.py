"""Dense linear algebra: rows of length 1, and principal components."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

MAX_EXACT_COLUMNS = 1024  # beyond that a randomised SVD is much faster


def unit_rows(x: Tensor) -> Tensor:
    """Scale rows to length 1. A zero row stays zero and gets a zero gradient, where `normalize` gives it a huge one."""
    lengths = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    is_zero = lengths == 0
    return x * (~is_zero / lengths.masked_fill(is_zero, 1))


def principal_axes(centred: np.ndarray, count: int, approximate: bool = False) -> np.ndarray:
    """Return up to `count` directions of most variance as columns, in order of variance. The rows have a mean of 0."""
    if approximate or centred.shape[1] > MAX_EXACT_COLUMNS:
        return randomized_svd(centred, min(count, *centred.shape), n_iter=3, random_state=0)[2].T
    rows = torch.from_numpy(centred)
    axes = torch.linalg.eigh((rows.T @ rows).double()).eigenvectors
    return axes.flip(1)[:, :count].to(rows.dtype).contiguous().numpy()
