"""The equations of docs/methods.md, written the slow and obvious way."""

import torch
from torch.nn.functional import normalize


def ifl_weights(z, temperature, ifl):
    size = len(z) // 2
    s = (z @ z.T / temperature).exp()
    scaled = torch.empty_like(s)
    halves = [slice(0, size), slice(size, None)]
    for rows in halves:
        for columns in halves:
            block = s[rows, columns]
            scaled[rows, columns] = (block - block.min()) / block.max()
    node = torch.arange(2 * size) % size
    different = node[:, None] != node
    if ifl.threshold is not None:
        return scaled * ((scaled > ifl.threshold) & different)
    nearest = s.where(different, -1).topk(min(ifl.budget, 2 * size - 2)).indices
    weights = torch.zeros_like(s).scatter(1, nearest, scaled.gather(1, nearest))
    return weights / weights.sum(1, keepdim=True)


def nap_mask(u, v, domains, ratio, sampled):
    cosines = u @ v.T
    crossing = domains[:, None] != domains
    ranked = cosines[crossing & sampled].sort(descending=True).values
    return crossing & (cosines >= ranked[round(ratio * len(ranked)) - 1])


def loss(u, v, temperature, ifl=None, nap=None, domains=None, sample=None):
    """`sample` lists the nodes whose rows estimate the sums; None means all."""
    u, v = normalize(u, dim=1), normalize(v, dim=1)
    z, size = torch.cat([u, v]), len(u)
    s = (z @ z.T / temperature).exp()
    node = torch.arange(2 * size) % size
    sampled = torch.ones(size, dtype=torch.bool) if sample is None else torch.isin(torch.arange(size), sample)
    share = ((node[:, None] != node) & sampled[node]).to(s) * (size / sampled.sum().item())
    positive = s[torch.arange(2 * size), torch.arange(2 * size).roll(size)]
    denominator, numerator = positive + (share * s).sum(1), positive
    if nap:
        m = nap_mask(u.detach(), (u if nap.ranking == "within" else v).detach(), domains, nap.ratio, sampled)
        paired = torch.cat([m.repeat(1, 2), m.T.repeat(1, 2)])
        numerator = positive + (paired * share * s).sum(1)
    weights = ifl_weights(z.detach(), temperature, ifl) if ifl else None
    if ifl and ifl.form == "linear":
        numerator = numerator + ifl.weight * (weights * s).sum(1)
    terms = -(numerator / denominator).log()
    if ifl and ifl.form == "log":
        terms = terms - ifl.weight * (weights * (s / denominator[:, None]).log()).sum(1)
    return terms.mean()
