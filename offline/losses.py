"""Losses between depth maps. Maps are (B, ..., H, W), and each sample counts the same."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B,). What has no weight may be NaN."""
    total = (torch.where(weights > 0, values, 0) * weights).flatten(1).sum(1)
    return total / weights.flatten(1).sum(1).clamp(min=1e-6)


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """L1 of the depth, plus L1 of its differences along x and along y. Sky is left out."""
    known = student.isfinite() & teacher.isfinite()
    gap = torch.where(known, student - teacher, 0)
    along_x = masked_mean(gap.diff(dim=-1).abs(), known[..., 1:] & known[..., :-1])
    along_y = masked_mean(gap.diff(dim=-2).abs(), known[..., 1:, :] & known[..., :-1, :])
    return (masked_mean(gap.abs(), known) + along_x + along_y).mean()
