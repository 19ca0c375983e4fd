"""Recordings of a link, less their scenes, as a noise bank."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.ndimage import median_filter
from tqdm import tqdm

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.evaluation.report import REPORT_FILES, Section, write_report
from analog_depth_ros.files.images import encode
from analog_depth_ros.files.writing import staged
from analog_depth_ros.reasons import Cause
from analog_depth_ros.recordings.bank import MANIFEST, RESIDUALS, Bank
from analog_depth_ros.recordings.sources import open_recording
from analog_depth_ros.settings import Config
from analog_depth_ros.video.signal import SignalCheck
from offline.noise import moving
from offline.noise.analysis import Analysis, analyse, coarse, leak, spectrum_picture

log = logging.getLogger(__name__)

MIN_FRAMES = 5
MEDIAN_FRAMES = 301
MAX_LEAK = 2.0  # grey levels of scene in the residuals
MOST_MOVING = 500  # residuals from one video that moves
HELD_OUT_SHARE = 0.2
BANK_FILES = MANIFEST, RESIDUALS, *REPORT_FILES
BLANK_SCREENS = Cause.BLUE_SCREEN, Cause.BLACK_SCREEN


def build_bank(videos: Sequence[str], folder: Path) -> tuple[Bank, Analysis]:
    with staged(folder, BANK_FILES) as scratch:
        bank = replace(_write_bank(videos, scratch), folder=folder)
    return bank, _report(bank)


def _write_bank(videos: Sequence[str], folder: Path) -> Bank:
    size, ends = Size.of(next(_frames(videos[0], None))), [0]
    with (folder / RESIDUALS).open("wb") as file:
        for video in videos:
            ends.append(ends[-1] + _append_residuals(video, size, file))
    # Whole videos are held out if there are several, since one video's frames resemble each other.
    wanted = (1 - HELD_OUT_SHARE) * ends[-1]
    training = min(ends[1:-1], key=lambda end: abs(end - wanted), default=round(wanted))
    bank = Bank(folder, size.width, size.height, ends[-1], training)
    bank.save()
    return bank


def _append_residuals(video: str, size: Size, file: BinaryIO) -> int:
    frames, moved = _survey(_frames(video, size))
    if moved:
        log.info("The view moves in %s, so its frames are aligned by optical flow.", video)
    pictures = _frames(video, size, with_snow=not moved)
    start, count = file.tell(), 0
    with closing(pictures):
        for each in moving.residuals(pictures, -(-frames // MOST_MOVING)) if moved else pictures:
            file.write(each.astype("<i2").tobytes())
            count += 1
    file.flush()
    if count < MIN_FRAMES:
        raise UserError(
            f"Only {count} frames of {video} could be aligned with those around them, and "
            f"{MIN_FRAMES} are needed. Fly more slowly, and with some plain surfaces in view."
        )
    if not moved:
        _subtract_median(np.memmap(file.name, "<i2", "r+", start, (count, *size[::-1], 3)))
    return count


def _frames(video: str, size: Size | None, with_snow: bool = True) -> Generator[Array, None, None]:
    """On a blank surface, snow cannot be told from the heavy noise that is wanted."""
    count, check = 0, SignalCheck(Config.freeze_timeout)
    with open_recording(video, Config(odometry="none")) as source:
        for frame in tqdm(source.frames(), video, source.count, False, unit="frame", disable=None):
            if size and size != Size.of(frame.image):
                raise UserError(
                    f"{video} is {Size.of(frame.image)}, and the bank {size}. "
                    "Keep to one video mode."
                )
            fault = check.fault(frame.stamp_ns, frame.image, None)
            if fault not in BLANK_SCREENS and not check.repeated and (with_snow or not fault):
                count += 1
                yield frame.image
    if count < MIN_FRAMES:
        raise UserError(
            f"{video} has {count} different frames with a picture, and {MIN_FRAMES} are needed."
        )


def _survey(frames: Iterator[Array]) -> tuple[int, bool]:
    """Their number, and whether the camera or the scene moved."""
    shrunk = map(coarse, frames)
    first = list(islice(shrunk, MEDIAN_FRAMES))
    scene = np.median(first, 0)
    leaks = [leak(each - scene, scene) for each in chain(first, shrunk)]
    lasting = median_filter(leaks, MIN_FRAMES)  # a torn frame or two comes from the link
    return len(leaks), bool(lasting.max() > MAX_LEAK)


def _subtract_median(frames: Array) -> None:
    sample = frames[:: -(-len(frames) // MEDIAN_FRAMES)]
    median = np.stack([np.median(sample[:, row], 0) for row in range(frames.shape[1])]).round()
    for frame in frames:
        frame -= median.astype(np.int16)


def _report(bank: Bank) -> Analysis:
    analysis = analyse(bank.residuals[:: -(-bank.count // 500)])
    by_strength = np.argsort([each[::8, ::8].std() for each in bank.residuals])
    picks = by_strength[np.round(np.array([0.5, 0.9, 1]) * (bank.count - 1)).astype(int)]
    samples = (128 + 3 * np.hstack(list(bank.residuals[picks]))).clip(0, 255).astype(np.uint8)
    counts = {"residuals": bank.count, "for training": bank.training}
    pictures = [
        (
            "Pooled power spectrum over 40 dB; bands show as a vertical line",
            encode(spectrum_picture(analysis.spectrum), ".png"),
        ),
        (
            "A typical residual, a strong one and the strongest, each tripled",
            encode(samples, ".jpg"),
        ),
    ]
    note = "Deviation and flicker are in grey levels. White noise has flatness 1 and no banding."
    section = Section("Noise", note, [counts | analysis.figures()], pictures=pictures)
    write_report(bank.folder, f"Noise bank {bank.folder}", [section], counts | analysis.figures())
    return analysis
