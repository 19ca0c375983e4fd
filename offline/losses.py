"""Losses between depth maps. Maps are (B, ..., H, W), and each sample counts the same."""

import math

import torch
from torch import Tensor

DWE_RANGE_M = 300.0


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B,). What has no weight may be NaN."""
    total = (torch.where(weights > 0, values, 0) * weights).flatten(1).sum(1)
    return total / weights.flatten(1).sum(1).clamp(min=1e-6)


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """(B,): L1 of the depth, plus L1 of its differences along x and y. Sky is left out."""
    known = student.isfinite() & teacher.isfinite()
    gap = torch.where(known, student - teacher, 0)
    along_x = masked_mean(gap.diff(dim=-1).abs(), known[..., 1:] & known[..., :-1])
    along_y = masked_mean(gap.diff(dim=-2).abs(), known[..., 1:, :] & known[..., :-1, :])
    return masked_mean(gap.abs(), known) + along_x + along_y


def _known(found: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unknown truth is replaced before any arithmetic, or its NaN would reach the gradient."""
    known = truth > 0
    return found, torch.where(known, truth, 1), known


def abs_rel(found: Tensor, truth: Tensor) -> Tensor:
    found, truth, known = _known(found, truth)
    return masked_mean((found / truth - 1).abs(), known).mean()


def mae(found: Tensor, truth: Tensor) -> Tensor:
    found, truth, known = _known(found, truth)
    return masked_mean((found - truth).abs(), known).mean()


def rmse(found: Tensor, truth: Tensor) -> Tensor:
    found, truth, known = _known(found, truth)
    return (masked_mean((found - truth).square(), known) + 1e-12).sqrt().mean()


def scale_invariant(found: Tensor, truth: Tensor) -> Tensor:
    """Eigen's, with a lambda of 0.5: at 1 the scale would be free, and the output not in metres."""
    found, truth, known = _known(found, truth)
    gap = (found / truth).log()
    return (masked_mean(gap.square(), known) - 0.5 * masked_mean(gap, known).square()).mean()


def distance_weighted(found: Tensor, truth: Tensor) -> Tensor:
    """Weighted by the true depth: by its own prediction, an attack could tune its weights."""
    found, truth, known = _known(found, truth)
    middle = DWE_RANGE_M / 2
    density = (-((truth / middle - 1) ** 2) / 2).exp() / (middle * math.sqrt(2 * math.pi))
    weights = density * (truth <= DWE_RANGE_M) / math.erf(0.5**0.5)  # truncated at one sigma
    return masked_mean(weights * (found - truth).abs(), known).mean()


ATTACK_LOSSES = {
    "abs_rel": abs_rel,
    "rmse": rmse,
    "mae": mae,
    "sie": scale_invariant,
    "dwe": distance_weighted,
}
