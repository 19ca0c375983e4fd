"""The rivals: the official PyTorch pass, and that network exported as the ROS peers export it."""

import cv2
import numpy as np

from analog_depth_ros.arrays import Size


def network_input(frames, size: Size):
    resized = np.stack([cv2.resize(frame, size) for frame in frames])
    return resized.transpose(0, 3, 1, 2)[None].astype(np.float32, order="C") / np.float32(255)


def official(model, frames, size):
    """Calls for a whole frame, and for the network alone."""
    import torch

    from tests.official import load_official, run_official

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = load_official(model).to(device)

    def uploaded():
        return torch.from_numpy(network_input(frames, size)).to(device)

    def run(images):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):  # as its API does
            run_official(net, images).depth[0, -1].cpu()

    ready = uploaded()
    return {"frame": lambda: run(uploaded()), "engine": lambda: run(ready)}


def exported(file, frames, size):
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    return {"frame": lambda: session.run(None, {"images": network_input(frames, size)})}


def export_official(model, size, file):
    """The official network as it is, with one view, for depth and confidence."""
    import torch

    from tests.official import load_official

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = load_official(model)

        def forward(self, images):
            output = self.net(images)
            return output.depth, output.depth_conf

    images = torch.rand(1, 1, 3, size.height, size.width)
    with torch.no_grad():
        network = Network().eval()
        # Its table of patch positions is made by an operator that ONNX lacks, so make it first.
        backbone = network.net.backbone.pretrained
        table = backbone.position_getter(1, *(side // 14 for side in images.shape[-2:]), "cpu")
        backbone.position_getter = lambda *_, **__: table
        torch.onnx.export(
            network, (images,), file, input_names=["images"], opset_version=18, dynamo=False
        )
