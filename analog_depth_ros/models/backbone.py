"""DA3's vision transformer, cut at the places where a window can keep its work.

    stem   the early blocks: each view alone, whatever its role
    enter  the camera token, one more block, and the next block's queries, keys and values:
           each view alone, as the reference or as another view
    mix    the rest, where every other block attends across views

Shapes: B batch, V views, N tokens of a view (the camera token first), C channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from analog_depth_ros.models.layers import Block, Patches, rotary_table

PATCH = 14
TRAINED_GRID = 37
HEAD_WIDTH = 64


@dataclass(frozen=True)
class BackboneConfig:
    width: int
    blocks: int
    out_layers: tuple[int, ...]
    camera_block: int | None  # where the camera token goes in; None in single-view models


class Positions(nn.Module):
    """The position terms of one picture size, so that a stream computes them once."""

    learned: Tensor
    within_view: Tensor
    across_views: Tensor

    def __init__(self, pos_embed: Tensor, rows: int, columns: int) -> None:
        super().__init__()
        learned = pos_embed.detach().float()
        if (rows, columns) != (TRAINED_GRID, TRAINED_GRID):
            grid = learned[:, 1:].reshape(1, TRAINED_GRID, TRAINED_GRID, -1).permute(0, 3, 1, 2)
            # The 0.1 moves the samples, and the weights were trained with it.
            factors = ((rows + 0.1) / TRAINED_GRID, (columns + 0.1) / TRAINED_GRID)
            grid = F.interpolate(grid, scale_factor=factors, mode="bicubic")
            learned = torch.cat([learned[:, :1], grid.flatten(2).mT], 1)
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) + 1
        cells = F.pad(cells, (0, 0, 1, 0))
        self.register_buffer("learned", learned.to(pos_embed))
        self.register_buffer("within_view", rotary_table(cells, HEAD_WIDTH).to(pos_embed))
        # Across views, cameras are at 0 and all patches at 1. Attention sees only differences, so
        # turning the camera token to -1 does the same, and leaves the patches alone.
        across = rotary_table(-torch.ones(1, 2), HEAD_WIDTH)
        self.register_buffer("across_views", across.to(pos_embed))


class Backbone(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.split = config.blocks if config.camera_block is None else config.camera_block
        self.patch_embed = nn.ModuleDict({"proj": Patches(3, width, PATCH, PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + TRAINED_GRID**2, width))
        if config.camera_block is not None:
            self.camera_token = nn.Parameter(torch.zeros(1, 2, width))  # reference, other
        self.blocks = nn.ModuleList(
            Block(width, width // HEAD_WIDTH, eps=1e-6, qk_norm=index >= self.split)
            for index in range(config.blocks)
        )
        self.norm = nn.LayerNorm(width)

    def stem(self, images: Tensor, positions: Positions) -> tuple[Tensor, list[Tensor]]:
        """Normalised (B, V, 3, H, W) -> (B, V, N, C), and a single-view model's features."""
        x = self.patch_embed["proj"](images.flatten(0, 1)).flatten(2).mT
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], 1) + positions.learned
        x = x.unflatten(0, images.shape[:2])
        features = []
        for index in range(self.split):
            x = self.blocks[index](x)
            if index in self.config.out_layers:
                features.append(self.norm(x))
        return x, features

    def enter(self, stem: Tensor, camera: Tensor, positions: Positions) -> list[Tensor]:
        """(B, V, N, C) and (B, V, C) -> four (B, V, N, C): tokens, queries, keys, values."""
        x = torch.cat([camera[:, :, None].to(stem.dtype), stem[:, :, 1:]], 2)
        x = self.blocks[self.split](x, positions.within_view)
        return [x, *self._block(self.split + 1).project(x, positions.across_views)]

    def mix(
        self,
        entered: Sequence[Tensor],
        positions: Positions,
        first: int = 0,
        memory: Tensor | None = None,
    ) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """Run the views jointly; results are computed only for the views from `first` on.

        `memory` (blocks, 2, B, M, C) holds keys and values of further views to attend to.
        Returns the head's features (B, V - first, N, 2C), the camera tokens (B, V - first, 2C),
        and these views' own keys and values (2, B, V * N, C) for each block across views.
        """
        x, q, k, v = entered
        features: list[Tensor] = []
        own: list[Tensor] = []
        for index in range(self.split + 1, self.config.blocks, 2):
            block, last = self._block(index), index == self.config.blocks - 1
            if own:
                x = self.blocks[index - 1](x, positions.within_view)
                q, k, v = block.project(x, positions.across_views)
            k, v = k.flatten(1, 2), v.flatten(1, 2)
            own.append(torch.stack([k, v]))
            if memory is not None:
                kept_k, kept_v = memory[len(own) - 1]
                k, v = torch.cat([kept_k, k], 1), torch.cat([kept_v, v], 1)
            if last:  # nothing reads the other views after this block
                x, q, first = x[:, first:], q[:, first:], 0
            local = x
            if x.numel():
                x = block.finish(x.flatten(1, 2), q.flatten(1, 2), k, v).reshape(x.shape)
            if index in self.config.out_layers:
                features.append(torch.cat([local[:, first:], self.norm(x[:, first:])], -1))
        return features, torch.cat([local[:, :, 0], x[:, :, 0]], -1), own

    def _block(self, index: int) -> Block:
        return cast(Block, self.blocks[index])
