"""torch: fp32 on a CPU; fp16 in CUDA graphs on a GPU, where kernel launches would set the pace."""

from collections.abc import Callable
from functools import partial

import torch

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.config import DEFAULT_SIZE, DEFAULT_VIEWS, Config, parse_size
from analog_depth_ros.engines.engine import Engine, Prediction, Spec
from analog_depth_ros.models.base import DepthModel, Program
from analog_depth_ros.models.load import Weights


def describe(model: DepthModel, weights: Weights, config: Config) -> Spec:
    views = (config.views or DEFAULT_VIEWS) if model.multi_view else 1
    size = Size(*parse_size(config.size or DEFAULT_SIZE))
    return Spec(
        model=weights.name,
        adapter=str(weights.adapter or ""),
        size=size,
        views=views,
        mode=(config.mode or "exact") if views > 1 else "exact",
        inverse=model.inverse,
        metric_focal_px=model.metric_focal_px or model.metric_focal_per_width * size.width,
    )


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def torch_engine(
    model: DepthModel, spec: Spec, device: torch.device | None = None, compiled: bool = False
) -> Engine:
    """Freezes the model and moves it to the device, by default the best one."""
    device = device or best_device()
    on_gpu = device.type == "cuda"
    model.freeze()
    model.to(device, torch.float16 if on_gpu else torch.float32)
    program = model.program(spec.size, spec.views, spec.mode)
    for stage in program.stages.values() if compiled else ():
        stage.compile(dynamic=False)
    return Engine(spec, (CudaGraphRuntime if on_gpu else TorchRuntime)(program, device))


class TorchRuntime:
    precision = "fp32"

    def __init__(self, program: Program, device: torch.device) -> None:
        self.name = "torch (CPU, fp32)"
        self.stages = program.stages
        self.buffers = {name: tensor.to(device) for name, tensor in program.buffers.items()}

    def upload(self, image: Array) -> None:
        self.buffers["image"].numpy()[:] = image

    @torch.no_grad()
    def run(self, stage: str) -> None:
        module = self.stages[stage]
        results = module(*(self.buffers[name] for name in module.inputs))
        self.buffers.update(zip(module.outputs, results, strict=True))

    def advance(self) -> None:
        self.buffers["window"].copy_(self.buffers["next_window"])

    def download(self) -> Prediction:
        return Prediction(*(self.buffers[name].cpu().numpy() for name in Prediction._fields))


class CudaGraphRuntime(TorchRuntime):
    """Each stage is recorded once. Its outputs then stay where later stages expect them."""

    precision = "fp16"

    def __init__(self, program: Program, device: torch.device) -> None:
        super().__init__(program, device)
        self.name = f"torch ({torch.cuda.get_device_name(device)}, fp16, CUDA graphs)"
        self._pinned = program.buffers["image"].pin_memory()
        self._graphs = {
            stage: _record(partial(TorchRuntime.run, self, stage)) for stage in self.stages
        }

    def upload(self, image: Array) -> None:
        self._pinned.numpy()[:] = image
        self.buffers["image"].copy_(self._pinned, non_blocking=True)

    def run(self, stage: str) -> None:
        self._graphs[stage].replay()


def _record(work: Callable[[], None]) -> torch.cuda.CUDAGraph:
    # Libraries pick kernels and allocate on first use, which must happen outside the recording.
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.replay()  # recording computes nothing, and the next stage warms up on these outputs
    return graph
