"""From settings to a running engine. Nothing that was named is ever swapped for something else."""

import importlib.util
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from analog_depth_ros.config import Config
from analog_depth_ros.engines.bundle import Bundle
from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.engines.plans import open_plans, record_file, verify_plans
from analog_depth_ros.engines.verify import Deviation, verify
from analog_depth_ros.errors import UserError, explained

if TYPE_CHECKING:
    from analog_depth_ros.models.load import Weights

log = logging.getLogger(__name__)


def open_engine(config: Config) -> Engine:
    engine = _from_bundle(config) if config.engine else _from_model(config)
    log.info("Running %s.", engine)
    return engine


def verify_bundle(bundle: Bundle, backend: str, config: Config) -> tuple[Engine, Deviation]:
    for name in bundle.files:
        bundle.checked(name)
    backend = _backend(bundle, backend)
    if backend == "tensorrt":
        return verify_plans(bundle)
    engine = _open(bundle, backend, config)
    return engine, verify(engine, bundle)


def require_torch() -> None:
    cure = "Install torch, or use a bundle with --engine."
    with explained("Loading a model needs torch", ImportError, cure=cure):
        importlib.import_module("torch")


def bundle_weights(bundle: Bundle, config: Config) -> "Weights":
    """What a bundle was exported from. The settings can say where that is now."""
    require_torch()
    from analog_depth_ros.models.load import Weights

    model, adapter = config.model or bundle.spec.model, config.adapter or bundle.spec.adapter
    weights = Weights.find(Config(model=model, adapter=adapter))
    if weights.sha256 != bundle.weights_sha256:
        raise UserError(
            f"{bundle.folder} was made for other weights than {model}"
            f"{adapter and ' with ' + adapter}. "
            "Name the model and adapter that it came from, or export these."
        )
    return weights


def _from_model(config: Config) -> Engine:
    if config.backend not in ("auto", "torch"):
        raise UserError(
            f"The {config.backend} backend runs a bundle. "
            "Make one with `analog-depth export --out DIR`, and pass it as the engine."
        )
    require_torch()
    from analog_depth_ros.engines.torch_runtime import describe, torch_engine
    from analog_depth_ros.models.load import Weights

    weights = Weights.find(config)
    model = weights.load()
    return torch_engine(model, describe(model, weights, config), compiled=config.compile)


def _from_bundle(config: Config) -> Engine:
    bundle = Bundle.open(config.engine_folder)
    for name in ("size", "views", "mode"):
        asked, built = getattr(config, name), getattr(bundle.spec, name)
        if asked and str(asked) != str(built):
            raise UserError(
                f"{bundle.folder} was exported with {name} {built}, not {asked}. "
                f"Leave {name} unset, or export again."
            )
    named = config.model not in ("", bundle.spec.model) or config.adapter
    local = config.model and Path(config.model).is_dir()
    if (named or local) and config.backend != "torch":  # which checks the weights as it loads them
        bundle_weights(bundle, config)
    return _open(bundle, _backend(bundle, config.backend), config)


def _backend(bundle: Bundle, asked: str) -> str:
    """Where TensorRT is installed, a bundle that was never built must not crawl on the CPU."""
    if asked != "auto":
        return asked
    wanted = record_file(bundle).exists() or importlib.util.find_spec("tensorrt")
    return "tensorrt" if wanted else "onnx"


def _open(bundle: Bundle, backend: str, config: Config) -> Engine:
    if backend == "tensorrt":
        return open_plans(bundle)
    if backend == "onnx":
        from analog_depth_ros.engines.onnx_runtime import OnnxRuntime

        return Engine(bundle.spec, OnnxRuntime(bundle))
    network = bundle_weights(bundle, config).load()
    from analog_depth_ros.engines.torch_runtime import torch_engine

    return torch_engine(network, bundle.spec, compiled=config.compile, precision=bundle.precision)
