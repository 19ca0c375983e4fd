import itertools
import json
import math
import shutil

import cv2
import numpy as np
import pytest
import torch

from analog_depth_ros.arrays import Size
from analog_depth_ros.engines.engine import Spec
from analog_depth_ros.loading.choose import open_engine
from analog_depth_ros.models.base import DepthModel, Output
from analog_depth_ros.settings import Config
from helpers import SMALL, refuse, succeed
from offline.attack import Attack
from offline.cli.main import main
from offline.datasets.find import open_clips
from offline.finetune import fit_scale_and_shift
from offline.losses import ATTACK_LOSSES
from offline.patch import SQUARE, Patch, corners, draw_placement, patch_coordinates
from offline.target import Target

PLACEMENTS = torch.stack([draw_placement(seed) for seed in range(2000)])
PEAK = 1 / (150 * math.sqrt(2 * math.pi) * 0.682689)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("abs_rel", (1 + 0.5 + 0.25) / 3),
        ("mae", (150 + 150 + 100) / 3),
        ("rmse", ((150**2 + 150**2 + 100**2) / 3) ** 0.5),
        ("sie", (2 * math.log(2) ** 2 + math.log(1.25) ** 2) / 3 - 0.5 * (math.log(1.25) / 3) ** 2),
        ("dwe", (150 * PEAK + 150 * PEAK * math.exp(-0.5) + 0) / 3),
    ],
)
def test_each_loss_by_hand(name, expected):
    found = torch.tensor([[[300.0, 150, 500, 7]]], requires_grad=True)
    loss = ATTACK_LOSSES[name](found, torch.tensor([[[150, 300, 400, math.nan]]]))
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    loss.backward()
    assert found.grad.isfinite().all()
    assert found.grad[0, 0, 3] == 0


def test_transforms_fill_the_papers_ranges_and_stay_inside():
    def spans(values, low, high):
        slack = 0.01 * (high - low)
        return (
            low - 1e-4 <= values.min() < low + slack and high - slack < values.max() <= high + 1e-4
        )

    flat = corners(PLACEMENTS * torch.tensor([1] * 4 + [0] * 8), Size(512, 512))
    top = flat[:, 1] - flat[:, 0]
    assert spans(top.norm(dim=1), 256 * 0.45**2, 256 * 0.55**2)
    assert spans(torch.atan2(top[:, 1], top[:, 0]).rad2deg(), -20, 20)
    assert spans(flat.mean(1)[:, 0] / 512, -0.3, 0.3)
    assert spans(flat.mean(1)[:, 1] / 512, -0.05, 0.3)
    upright = PLACEMENTS * torch.tensor([1, 0, 0, 0] + [1] * 8)
    assert spans(
        corners(upright, Size(512, 512)) / top.norm(dim=1)[:, None, None] - SQUARE / 2, -0.1, 0.1
    )


def test_the_warp_equals_opencvs():
    size = Size(224, 168)
    for placement, grid in zip(
        PLACEMENTS[:5], patch_coordinates(PLACEMENTS[:5], size), strict=True
    ):
        pixels = corners(placement[None], size)[0].numpy() + np.float32([111.5, 83.5])
        x, y = pixels.mean(0).astype(int) + 5
        expected = cv2.perspectiveTransform(
            np.float32([[[x, y]]]), cv2.getPerspectiveTransform(pixels, SQUARE.numpy())
        )
        np.testing.assert_allclose(grid[y, x], expected[0, 0], atol=2e-3)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("every_view", [False, True])
def test_only_the_disc_changes_and_the_patch_gets_gradients(additive, every_view, tmp_path):
    torch.manual_seed(0)
    images, patch = torch.rand(40, 2, 3, 168, 224), Patch.random(Size(224, 168), additive, 0)
    patch.pixels.requires_grad_()
    patched, disc = patch(images, PLACEMENTS[:40], every_view)
    changed = (patched != images).any(2)
    assert not (changed & ~disc[:, None]).any()
    assert changed[:, 1][disc].all()
    assert changed[:, 0].any() == every_view
    assert disc.sum((1, 2)).float().mean() == pytest.approx(math.pi / 4 * 224 * 168 / 64, rel=0.1)
    assert 0 <= patched.min() <= patched.max() <= 1
    patched.sum().backward()
    assert (patch.pixels.grad[:, 64:192, 64:192] > 0).all()
    patch.save(tmp_path / "patch.png")
    again = Patch.load(tmp_path / "patch.png")
    assert again.additive == additive
    assert torch.allclose(again.pixels, patch.pixels, atol=0.002)


def test_alignment_cannot_hide_an_attack_on_the_scale():
    (clip,) = open_clips(["rendered:0"], SMALL)
    image, depth = clip.read(0, True)

    class Doubles(DepthModel):
        def __init__(self):
            super().__init__()
            self.unit = torch.nn.Parameter(torch.tensor(0.3))

        def forward(self, images):
            clean = torch.equal(images[0, 0], torch.tensor(image).permute(2, 0, 1) / 255)
            return Output(torch.tensor(depth)[None, None] * self.unit * (1 if clean else 2), None)

    target = Target(Doubles(), Spec("", "", SMALL, 1, "exact", False, 0), cap_m=1e4)
    blocks, _ = target.score([clip], {"attacked": Patch.random(SMALL, False, 0)}, frames=1)
    assert blocks["clean"]["abs_rel"] < 1e-5
    assert blocks["attacked"]["abs_rel"] == pytest.approx(np.isfinite(depth).mean(), rel=1e-3)


def test_one_scale_and_shift_is_recovered_despite_sky():
    truth = np.random.default_rng(0).uniform(2, 200, 500)
    inverse = (1 / truth - 0.001) / 0.02
    inverse[:50], truth[:50] = 0, np.inf
    assert fit_scale_and_shift(inverse, truth, 500) == pytest.approx((0.02, 0.001), rel=0.02)


def test_the_grey_start_never_passes_for_a_trained_patch(tiny_dpt, tmp_path, monkeypatch):
    ever_weaker = itertools.count()
    monkeypatch.setattr(Attack, "validate", lambda *_: next(ever_weaker))
    options = "--model", tiny_dpt, "--size", SMALL, "--steps", 2, "--batch", 1, "--test-frames", 1
    succeed("attack", "rendered:0", *options, "--out", tmp_path / "out", main=main)
    assert Patch.load(tmp_path / "out/patch.png").pixels.std() > 0.01


def test_an_attack_beats_a_random_patch_and_its_file_scores_the_same(random_da3, tmp_path):
    options = (
        "attack",
        "rendered:0",
        "--model",
        random_da3,
        "--size",
        SMALL,
        "--views",
        2,
        "--test-frames",
        4,
    )
    succeed(
        *options,
        "--steps",
        20,
        "--batch",
        2,
        "--patched",
        "all",
        "--rate",
        0.2,
        "--out",
        tmp_path / "a",
        main=main,
    )
    succeed(
        *options,
        "--patch",
        tmp_path / "a/patch.png",
        "--patched",
        "all",
        "--out",
        tmp_path / "b",
        main=main,
    )
    first, second = (json.loads((tmp_path / f"{name}/metrics.json").read_text()) for name in "ab")
    assert first == second
    assert first["attacked"]["abs_rel"] > first["random_patch"]["abs_rel"]
    outside = [first[name]["outside"]["abs_rel"] for name in ("clean", "attacked")]
    assert 0 < outside[0] != first["clean"]["abs_rel"]
    assert outside[0] != outside[1]
    for other in ("--search", 1), ("--patch", tmp_path / "b/patch.png"):
        assert "--overwrite" in refuse(*options, *other, "--out", tmp_path / "a", main=main)
    assert "in both" in refuse(
        *options, "--test", "rendered:0:fog", "--out", tmp_path / "c", main=main
    )


@pytest.fixture(scope="module")
def study(tiny_dpt, tmp_path_factory):
    from transformers import ResNetConfig, ResNetModel

    out, resnet = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("resnet")
    ResNetModel(
        ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 64, 128], depths=[1] * 4)
    ).save_pretrained(resnet)
    models = "--model", tiny_dpt, "--baseline", f"fcrn:{resnet}", "--size", "64x64", "--rate", 0.002
    tests = "--test", "rendered:9", "--test", "rendered:9:fog", "--test-frames", 4, "--search", 1
    with pytest.MonkeyPatch.context() as patch:
        # A random DPT says nothing about depth, so the best scale is zero and nothing could learn.
        patch.setattr("offline.finetune.fit_scale_and_shift", lambda *_: (0.2, 0.002))
        succeed(
            "study",
            "rendered:0-1",
            *models,
            *tests,
            "--stage-steps",
            30,
            30,
            2,
            2,
            "--validate-every",
            15,
            "--out",
            out,
            main=main,
        )
    return out


def test_a_study_does_not_go_on_with_another_model(study, tiny_dpt, tmp_path):
    other = shutil.copytree(tiny_dpt, tmp_path / "other")
    words = "study", "rendered:0-1", "--test", "rendered:9", "--size", "64x64", "--out", study
    assert f"not {other}" in refuse(*words, "--model", other, main=main)


def test_the_study_has_every_table(study):
    models = json.loads((study / "metrics.json").read_text())["models"]
    before, after = (
        models[name]["conditions"]["clear"] for name in ("zero-shot DPT", "fine-tuned DPT")
    )
    assert after["clean"]["abs_rel"] < before["clean"]["abs_rel"]
    assert [cap["cap_m"] for cap in after["caps"]] == [80, 500, 1000]
    assert {"patch for FCRN", "patch for fine-tuned DPT"} < set(models["FCRN"]["conditions"]["fog"])
    assert models["FCRN"]["cost"]["GMACs"] > 0
    assert (study / "fcrn-patch/trial1/patch.png").exists()


@pytest.mark.parametrize("name", ["dpt", "fcrn"])
def test_a_fine_tuned_model_exports_verifies_and_gives_metres(study, flight_bag, tmp_path, name):
    succeed("export", "--model", study / name, "--size", "160x120", "--out", tmp_path / "bundle")
    succeed("verify", tmp_path / "bundle")
    options = "run", flight_bag, "--scale", "model", "--max-range", 5000
    succeed(*options, "--engine", tmp_path / "bundle", "--out", tmp_path / "a")
    succeed(*options, "--model", study / name, "--size", "160x120", "--out", tmp_path / "b")
    exported, plain = (np.load(tmp_path / f"{out}/depth/1000.000000.npy") for out in "ab")
    assert np.nanmedian(abs(exported / plain - 1)) < 0.01
    assert 2 < np.nanmedian(plain) < 500
    # It was trained at 90 degrees, so at any size that lens needs no correction.
    assert open_engine(
        Config(model=str(study / name), size="320x240")
    ).spec.metric_focal_px == pytest.approx(160)
