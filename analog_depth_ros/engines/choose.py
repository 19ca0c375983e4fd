"""From settings to a running engine. Nothing that was named is ever swapped for something else."""

import importlib.util
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from analog_depth_ros.config import DEFAULT_MODEL, Config
from analog_depth_ros.engines.bundle import Bundle
from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.engines.plans import open_plans, record_file, verify_plans
from analog_depth_ros.engines.verify import Deviation, verify
from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.io.files import sha256

if TYPE_CHECKING:
    from analog_depth_ros.models.base import DepthModel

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
    return engine, verify(engine, bundle, "fp16" if "fp16" in engine.runtime.name else "fp32")


def require_torch() -> None:
    cure = "Install torch, or use a bundle with --engine."
    with explained("Loading a model needs torch", ImportError, cure=cure):
        importlib.import_module("torch")


def bundle_model(bundle: Bundle, config: Config) -> "DepthModel":
    """The network that a bundle was exported from, found under `config.model` if it has moved."""
    weights = _bundle_weights(bundle, config)
    from analog_depth_ros.models.load import load_model

    return load_model(weights)


def _bundle_weights(bundle: Bundle, config: Config) -> Path:
    require_torch()
    from analog_depth_ros.models.load import weights_file

    weights = weights_file(config.model or bundle.spec.model)
    if sha256(weights) != bundle.weights_sha256:
        raise UserError(
            f"{bundle.folder} was made for other weights than {weights}. "
            "Name the model that it came from, or export this one."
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
    from analog_depth_ros.models.load import load_model, weights_file

    model = load_model(weights_file(config.model or DEFAULT_MODEL))
    return torch_engine(model, describe(model, config))


def _from_bundle(config: Config) -> Engine:
    bundle = Bundle.open(config.engine_folder)
    for name in ("size", "views", "mode"):
        asked, built = getattr(config, name), getattr(bundle.spec, name)
        if asked and str(asked) != str(built):
            raise UserError(
                f"{bundle.folder} was exported with {name} {built}, not {asked}. "
                f"Leave {name} unset, or export again."
            )
    if config.model not in ("", bundle.spec.model):
        _bundle_weights(bundle, config)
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
    network = bundle_model(bundle, config)
    from analog_depth_ros.engines.torch_runtime import torch_engine

    return torch_engine(network, bundle.spec)
