import re
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.arrays import Size
from analog_depth_ros.cli.bench import advice_lines
from analog_depth_ros.engines.engine import Spec
from analog_depth_ros.evaluation.bench import MODES, Bench, operations
from analog_depth_ros.evaluation.timing import STAGES, Timing
from analog_depth_ros.loading.choose import open_engine
from analog_depth_ros.loading.weights import load_model, weights_file
from analog_depth_ros.settings import KEYFRAME_RATE_HZ, Config
from helpers import command, refuse, succeed

DA3 = Spec("da3", "", Size(504, 378), 3, "exact", False, 0)


def measured(network_ms, period_ms=None, spec=DA3):
    stages = {"network": network_ms / 1000, "keyframe": 0.0, "other": 0.012}
    return Bench(spec, 30, [Timing(stages, True)], (period_ms or network_ms + 12) / 1000, 0.006)


def test_it_times_the_users_engine_with_no_recording(tiny_dpt):
    options = "--size", "160x120", "--camera-size", "160x120", "--camera-rate", 10, "--seconds", 0
    text = succeed("bench", "--model", tiny_dpt, *options)
    shares = dict(re.findall(r"^([a-z ]+?) +[\d.]+ +(\d+)%$", text, re.MULTILINE))
    assert {"prepare", "network", "track", "depth"} <= shares.keys()
    assert sum(map(int, shares.values())) == pytest.approx(100, abs=5)
    assert re.search(r"Rate +[\d.]+ frames a second\nLatency +[\d.]+ ms", text)
    assert "a 10 Hz camera" in text


def test_every_timed_stage_is_one_of_the_pipeline(tiny_dpt):
    config = Config(model=str(tiny_dpt))
    pipeline = open_pipeline(config, open_engine(config))
    for attribute, *methods in (STAGES[name] for name in STAGES.keys() - {"track"}):
        assert all(hasattr(getattr(pipeline, attribute), method) for method in methods)


def test_bad_options_are_refused_before_the_model_loads():
    assert "--camera-size must be WxH" in refuse("bench", "--camera-size", "big")
    for rate in ("0", "nan", "1000"):
        assert command("bench", "--camera-rate", rate).exit_code == 2


@pytest.mark.parametrize(
    ("bench", "advice"),
    [
        (measured(10), "These settings keep up"),
        (measured(25, period_ms=26), "These settings keep up"),  # a GPU, beside the host's work
        (measured(25), "run with: --network-rate 15\n"),
        (measured(100), "run with: --size 504x378 --mode fast --network-rate 13\n"),
        (measured(400), "run with: --size 280x210 --mode cached --network-rate 10\n"),
        (measured(400, spec=replace(DA3, views=1, inverse=True)), "run with: --network-rate 1\n"),
        (measured(90000), "Nothing keeps up"),
    ],
)
def test_the_advice_gives_up_passes_then_the_mode_and_then_size(bench, advice):
    assert advice in "\n".join(advice_lines(bench))


@pytest.mark.parametrize(("views", "mode"), [(1, "exact"), *((4, mode) for mode in MODES)])
@torch.no_grad()
def test_the_arithmetic_behind_the_advice_is_the_networks(random_da3, views, mode):
    model, flops = load_model(weights_file(str(random_da3))).to("meta"), {}
    stages, buffers = model.program(DA3.size, views, mode)
    buffers = {name: tensor.to("meta") for name, tensor in buffers.items()}
    for name, stage in stages.items():
        with FlopCounterMode(display=False) as counter:
            outputs = stage(*(buffers[key] for key in stage.inputs))
        buffers.update(zip(stage.outputs, outputs, strict=True))
        flops[name] = counter.get_total_flops() * (name != "fill")
    expected = operations(DA3.size, views, mode, KEYFRAME_RATE_HZ)
    assert sum(flops.values()) == pytest.approx(expected, rel=0.03)
