"""The official DA3 network: the oracle of the tests and the peer of the benchmarks."""

import json
import os
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file

os.environ["DA3_LOG_LEVEL"] = "ERROR"

from depth_anything_3.cfg import create_object, load_config
from omegaconf import OmegaConf

# It scripts one small function on import, and torch no longer has TorchScript's decorator.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    import depth_anything_3.utils.geometry  # noqa: F401

MEAN = torch.tensor([0.485, 0.456, 0.406]).reshape(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).reshape(3, 1, 1)


def load_official(folder):
    config = json.loads((folder / "config.json").read_text())["config"]
    net = create_object(OmegaConf.create(config))
    tensors = load_file(folder / "model.safetensors")
    report = net.load_state_dict({k.removeprefix("model."): v for k, v in tensors.items()}, False)
    assert not report.unexpected_keys
    assert all("_aux." in name for name in report.missing_keys)
    return net.eval()


@torch.inference_mode()
def run_official(net, images, camera_from_world=None, intrinsics=None):
    """`images` is RGB in [0, 1], (B, V, 3, H, W)."""
    normal = (images - MEAN.to(images)) / DEVIATION.to(images)
    return net(normal, camera_from_world, intrinsics, ref_view_strategy="first")


def write_random_checkpoint(folder, name):
    """Randomise every tensor: with the default initialisation depth is nearly constant."""
    config = load_config(f"depth_anything_3.configs.{name}")
    torch.manual_seed(0)
    tensors = {}
    for key, tensor in create_object(config).state_dict().items():
        noise = torch.randn(tensor.shape)
        if key.endswith("gamma"):
            value = 0.5 + 0.1 * noise
        elif key.endswith("weight") and tensor.ndim == 1:
            value = 1 + 0.2 * noise
        elif key.endswith("weight"):
            value = 0.8 * noise / tensor[0].numel() ** 0.5
        else:
            value = (0.1 if key.endswith("bias") else 0.5) * noise
        tensors[f"model.{key}"] = value
    if "model.cam_dec.fc_fov.0.bias" in tensors:
        tensors["model.cam_dec.fc_fov.0.weight"] *= 0.1
        tensors["model.cam_dec.fc_fov.0.bias"] += 1.2  # a field of view that a lens can have
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    content = {"model_name": name, "config": OmegaConf.to_container(config, resolve=True)}
    (folder / "config.json").write_text(json.dumps(content))
    return folder
