"""The noises of a link behind one interface: RGB in [0, 1], (B, 3, H, W), in and out."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.config import Config
from analog_depth_ros.errors import UserError
from analog_depth_ros.io.bank import Bank
from analog_depth_ros.sim.link import analog_link
from analog_depth_ros.video.rectify import Box, Rectifier, assumed_camera

Noise = Callable[[Tensor, torch.Generator], Tensor]
STATISTICS_SAMPLES = 256


class Residuals:
    """One split of a bank, at one size."""

    def __init__(self, bank: Bank, size: Size, held_out: bool, rectified: bool) -> None:
        self._bank, self._size, self._indices = bank, size, bank.split(held_out)
        lens = assumed_camera(bank.size, Config.fov_deg)
        self._rectifier = Rectifier(lens, Box.whole(bank.size), size) if rectified else None

    def take(self, positions: list[int]) -> Tensor:
        """(B, 3, H, W), resampled as the runtime resamples the frames that carry them."""
        stored = (self._bank.residuals[self._indices[position]] for position in positions)
        resized = [
            self._rectifier(each) if self._rectifier else cv2.resize(each, self._size)
            for each in stored
        ]
        return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)

    @cached_property
    def sample(self) -> Tensor:
        count = min(STATISTICS_SAMPLES, len(self._indices))
        return self.take(np.linspace(0, len(self._indices) - 1, count).astype(int).tolist()) / 255

    @cached_property
    def _variance(self) -> Tensor:
        return self.sample.var((0, 2, 3), keepdim=True)

    @cached_property
    def _filters(self) -> tuple[Tensor, Tensor]:
        """Independent colour axes, since a link's noise is mostly grey, and a spectrum for each."""
        colours = self.sample.transpose(0, 1).flatten(1)
        axes = torch.linalg.eigh(colours @ colours.T).eigenvectors
        power = sum(
            torch.fft.rfft2(torch.einsum("ij,bihw->bjhw", axes, part), norm="ortho")
            .abs()
            .square()
            .sum(0)
            for part in self.sample.split(16)
        )
        return axes, torch.sqrt(power / torch.tensor(len(self.sample)))

    def bank(self, images: Tensor, generator: torch.Generator) -> Tensor:
        picks = torch.randint(
            len(self._indices), images.shape[:1], generator=generator, device=images.device
        )
        residuals = self.take(picks.tolist()).to(images.device, non_blocking=True)
        return (images + residuals / 255).clamp(0, 1)

    def white(self, images: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.randn(images.shape, generator=generator, device=images.device)
        self._variance = self._variance.to(noise)
        return (images + noise * self._variance.sqrt()).clamp(0, 1)

    def spectrum(self, images: Tensor, generator: torch.Generator) -> Tensor:
        white = torch.randn(images.shape, generator=generator, device=images.device)
        axes, gains = self._filters = self._filters[0].to(white), self._filters[1].to(white)
        shaped = torch.fft.irfft2(torch.fft.rfft2(white) * gains, images.shape[-2:])
        return (images + torch.einsum("ij,bjhw->bihw", axes, shaped)).clamp(0, 1)


def make_noise(
    name: str, bank: Path | None, size: Size, held_out: bool = False, rectified: bool = True
) -> Noise:
    """`a+b` gives each picture one of the two. `rectified` pictures have been through the front."""
    noises: list[Noise] = []
    for part in name.split("+"):
        if part == "none":  # to distil for cached mode alone
            noises.append(lambda images, generator: images)
        elif part == "analog":
            noises.append(analog_link)
        elif bank is None:
            raise UserError(f"The {part} noise comes from a noise bank. Pass --bank DIR.")
        else:
            noises.append(getattr(Residuals(Bank.open(bank), size, held_out, rectified), part))

    def mixed(images: Tensor, generator: torch.Generator) -> Tensor:
        picks = torch.randint(
            len(noises), images.shape[:1], generator=generator, device=images.device
        )
        every = torch.stack([noise(images, generator) for noise in noises])
        return every[picks, torch.arange(len(images), device=images.device)]

    return noises[0] if len(noises) == 1 else mixed


class Link:
    """A noise on one captured uint8 frame after another, repeatably."""

    def __init__(self, noise: Noise = analog_link, seed: int = 0) -> None:
        self._noise, self._generator = noise, torch.Generator().manual_seed(seed)

    def __call__(self, image: Array) -> Array:
        clean = torch.tensor(image).permute(2, 0, 1)[None] / 255
        noisy = self._noise(clean, self._generator)[0].permute(1, 2, 0)
        return np.ascontiguousarray((255 * noisy).round().byte().numpy())
