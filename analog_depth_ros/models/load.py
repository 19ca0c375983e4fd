"""From a hub name or a folder to a network."""

import json
from pathlib import Path
from pickle import PickleError
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.models.backbone import BackboneConfig
from analog_depth_ros.models.base import DepthModel
from analog_depth_ros.models.da3 import DA3
from analog_depth_ros.models.head import HeadConfig

WIDTH_AND_BLOCKS = {"vits": (384, 12), "vitb": (768, 12), "vitl": (1024, 24)}
METRIC_FOCAL_PX = 300.0


class DownloadError(UserError):
    """The hub did not give the model."""


def weights_file(name: str) -> Path:
    """The weights of a folder or a hub model, downloaded if need be. `config.json` is beside them."""
    folder = Path(name).expanduser()
    # DPT-Hybrid is published only as a pickle, which transformers reads as tensors alone.
    candidates = ("model.safetensors", "pytorch_model.bin")
    if folder.is_dir():
        for file in candidates:
            if (folder / file).is_file():
                return folder / file
        raise UserError(f"The model folder {folder} has no model.safetensors.")
    if name.startswith(("/", ".", "~")) or folder.exists():
        raise UserError(f"There is no model folder at {folder}.")
    try:
        for file in candidates:
            snapshot = huggingface_hub.snapshot_download(name, allow_patterns=["config.json", file])
            if (Path(snapshot) / file).is_file():
                return Path(snapshot) / file
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise DownloadError(
            f"Cannot download the model {name} ({cause}). Check the name and the network, "
            "or give a folder with config.json and model.safetensors as the model."
        ) from error
    raise UserError(f"The hub model {name} has no model.safetensors.")


def load_model(weights: Path) -> DepthModel:
    kinds = OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError, PickleError
    with explained(f"Cannot load the model in {weights.parent}", *kinds):
        config = json.loads(weights.with_name("config.json").read_bytes())
        if "model_name" in config:
            return _load_da3(config, weights).eval()
        if "model_type" in config and config["model_type"] == "dpt":
            from analog_depth_ros.models.dpt import DPT  # transformers takes seconds to import

            return DPT(weights.parent).eval()
        raise ValueError("its config.json describes neither DA3 nor DPT")


def _load_da3(config: dict[str, Any], weights: Path) -> DA3:
    net, head = config["config"]["net"], config["config"]["head"]
    if net["name"] not in WIDTH_AND_BLOCKS:
        raise ValueError(f"its backbone is {net['name']}, and only Small, Base and Large load")
    start = net["alt_start"]
    multi_view = start >= 0
    published = (
        net["qknorm_start"] == net["rope_start"] == start
        and net["cat_token"] == multi_view
        and (not multi_view or start % 2 == 0)
        and (not multi_view or all(index > start and index % 2 for index in net["out_layers"]))
    )
    if not published:
        raise ValueError("its blocks are not laid out as in the published models")
    width, blocks = WIDTH_AND_BLOCKS[net["name"]]
    with torch.device("meta"):
        model = DA3(
            BackboneConfig(width, blocks, tuple(net["out_layers"]), start if multi_view else None),
            HeadConfig(head["dim_in"], head["features"], tuple(head["out_channels"]), multi_view),
            METRIC_FOCAL_PX if "metric" in config["model_name"].lower() else 0.0,
        )
    tensors = {
        name.removeprefix("model.").replace("backbone.pretrained.", "backbone."): tensor.float()
        for name, tensor in load_file(weights).items()
        if "_aux." not in name  # the ray branch
    }
    model.load_state_dict(tensors, strict=True, assign=True)
    return model
