"""AnalogDepth in small: does an adapter remove the error that real, unseen noise causes?

    python -m benchmarks.distillation DATA --model MODEL --arms white,spectrum,bank,analog

DATA holds the folders named below. The only real noise there lies over a scene that drifts a
little, so this aligns those frames first; the product asks for a clamped camera instead.
Finished steps are kept under --out, and a stopped run goes on.
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np

from analog_depth_ros.arrays import Size
from analog_depth_ros.config import Config
from analog_depth_ros.evaluate.evaluation import Evaluation, Run
from analog_depth_ros.io.bank import Bank
from analog_depth_ros.io.images import encode, read_image
from analog_depth_ros.sim.flight import Flight
from analog_depth_ros.sim.noise import Link
from analog_depth_ros.sim.record import record
from analog_depth_ros.sim.scene import hall
from benchmarks.stored import print_row, thinned
from offline.noise.analysis import analyse
from offline.noise.bank import build_bank

TRAINING = "kitchen", "rotation", "tartanair_v1", "tartanair_v2"
UNSEEN, REAL_FLIGHT = "livingroom", "analog_hallway"
# Two passages of one flight. The second is held out: no training sees its noise.
PASSAGES = range(125, 137), range(57, 65)


def aligned_passage(folder: Path, numbers: range, out: Path) -> str:
    frames = [read_image(folder / f"{number}.png") for number in numbers]
    greys = [
        cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (0, 0), 2) for frame in frames
    ]
    anchor = int(np.argmin([cv2.Laplacian(frame, cv2.CV_32F).std() for frame in frames]))
    out.mkdir(parents=True, exist_ok=True)
    warps = {anchor: np.eye(3, dtype=np.float32)}
    for index in sorted(range(len(frames)), key=lambda index: abs(index - anchor)):
        start = warps[index - np.sign(index - anchor)].copy()
        warps[index] = cv2.findTransformECC(
            greys[anchor], greys[index], start, cv2.MOTION_HOMOGRAPHY
        )[1]
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP  # blending would smooth the noise
        still = cv2.warpPerspective(frames[index], warps[index], (640, 480), flags=flags)
        (out / f"{index}.png").write_bytes(encode(still[30:-30, 40:-40], ".png"))
    return str(out)


def prepare(data: Path, out: Path) -> None:
    if not (out / "bank/bank.json").exists():
        passages = [
            aligned_passage(data / "analog_breakup", numbers, out / f"still{numbers[0]}")
            for numbers in PASSAGES
        ]
        build_bank(passages, out / "bank")
        for seed in range(3):
            record(out / f"hall{seed}.mcap", Flight(Size(448, 336), hall(seed)), 40, 3)
    bank, link = Bank.open(out / "bank"), Link()
    scene = (
        (read_image(out / f"still{PASSAGES[0][0]}/0.png") - bank.residuals[0])
        .clip(0, 255)
        .astype("u1")
    )
    simulated = np.stack([link(scene) for _ in range(100)]).astype(np.float32)
    print_row(
        "Noise",
        "Deviation",
        "Flatness",
        "Banding",
        "Flicker",
        "Share of power under 1/16, 1/4 of a cycle a pixel: across; down",
    )
    for name, residuals in (
        ("real", bank.residuals),
        ("analog", simulated - np.median(simulated, 0)),
    ):
        found = analyse(residuals)
        shares = [
            f"{power[abs(np.fft.fftshift(np.fft.fftfreq(len(power)))) < limit].sum() / power.sum():.2f}"
            for power in (found.spectrum.sum(0), found.spectrum.sum(1))
            for limit in (1 / 16, 1 / 4)
        ]
        print_row(name, *found.figures().values(), ", ".join(shares))


def scores(data: Path, out: Path, config: Config, every: int, file: Path) -> dict:
    if not file.exists():
        unseen = Evaluation(str(thinned(data / UNSEEN, every, out)), [10])
        found = {
            noise: unseen.score(Run(noise, config, noise, out / "bank")).summary["aligned"][
                "abs_rel"
            ]
            for noise in ("none", "bank")
        }
        flown = replace(config, odometry=str(data / REAL_FLIGHT / "groundtruth.txt"))
        flight = Evaluation(str(data / REAL_FLIGHT), [10]).score(Run("flight", flown)).summary
        file.write_text(
            json.dumps(found | {key: flight[key] for key in ("consistency", "coverage")})
        )
    return json.loads(file.read_text())


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--model", required=True)
@click.option("--arms", default="white,spectrum,bank,analog", help="Noises to train with.")
@click.option("--size", default="224x168")
@click.option("--every", default=1, help="Score every nth frame of the unseen scene.")
@click.option("--out", default="runs/distillation", type=click.Path(path_type=Path))
@click.argument("training", nargs=-1, type=click.UNPROCESSED)
def main(data, model, arms, size, every, out, training):
    """Further options go to `python -m offline distill`."""
    prepare(data, out)
    (folder := out / Path(model).name).mkdir(exist_ok=True)
    config = Config(model=model, size=size)
    base = scores(data, out, config, every, folder / "pretrained.json")
    print_row(
        "Trained with",
        "Clean AbsRel",
        "Noisy AbsRel",
        "Added error removed",
        "Clean error change",
        "Flight consistency",
        "Flight in metres",
    )
    for arm in ["pretrained", *filter(None, arms.split(","))]:
        if not (folder / f"{arm}.json").exists():
            footage = [*(data / name for name in TRAINING), *sorted(out.glob("hall*.mcap"))]
            options = (
                "--model",
                model,
                "--size",
                size,
                "--noise",
                arm,
                "--bank",
                out / "bank",
                *training,
            )
            subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "offline",
                    "distill",
                    *footage,
                    *options,
                    "--out",
                    folder / arm,
                ],
                check=True,
            )
        found = scores(
            data, out, replace(config, adapter=str(folder / arm)), every, folder / f"{arm}.json"
        )
        removed = (base["bank"] - found["bank"]) / (base["bank"] - base["none"])
        change = found["none"] / base["none"] - 1
        print_row(
            arm,
            found["none"],
            found["bank"],
            f"{removed:.0%}",
            f"{change:+.1%}",
            found["consistency"],
            f"{found['coverage']:.0%}",
        )


if __name__ == "__main__":
    main()
