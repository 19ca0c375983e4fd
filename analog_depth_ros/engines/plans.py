"""The TensorRT plans inside a bundle, and the record that says where they may run."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from analog_depth_ros.engines.bundle import MANIFEST, Bundle
from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.engines.tensorrt_runtime import TensorRTRuntime, gpu_name, import_tensorrt
from analog_depth_ros.engines.verify import Deviation, verify
from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.io.files import read_versioned, sha256, write_versioned

FORMAT = 1


@dataclass(frozen=True)
class Record:
    manifest_sha256: str
    gpu: str
    tensorrt: str
    plans: dict[str, str]  # stage -> SHA-256
    verified: bool = False


def record_file(bundle: Bundle) -> Path:
    return bundle.folder / "tensorrt" / "record.json"


def plan_files(bundle: Bundle) -> dict[str, Path]:
    return {stage: record_file(bundle).with_name(f"{stage}.plan") for stage in bundle.stages}


def current_record(bundle: Bundle) -> Record:
    """What a record would say if the plans had just been built here."""
    return Record(
        manifest_sha256=sha256(bundle.folder / MANIFEST),
        tensorrt=import_tensorrt().__version__,
        gpu=gpu_name(),
        plans={stage: sha256(file) for stage, file in plan_files(bundle).items() if file.exists()},
    )


def save_record(bundle: Bundle, record: Record) -> None:
    write_versioned(record_file(bundle), FORMAT, asdict(record))


def open_plans(bundle: Bundle) -> Engine:
    if not _matching_record(bundle).verified:
        raise UserError(
            f"The TensorRT engine in {bundle.folder} has not passed verification. "
            f"Run `analog-depth verify {bundle.folder}`."
        )
    return Engine(bundle.spec, TensorRTRuntime(bundle, plan_files(bundle)))


def verify_plans(bundle: Bundle) -> tuple[Engine, Deviation]:
    """Records the outcome, so an engine that fails now is refused even if it once passed."""
    record = _matching_record(bundle)
    engine = Engine(bundle.spec, TensorRTRuntime(bundle, plan_files(bundle)))
    save_record(bundle, replace(record, verified=False))
    found = verify(engine, bundle)
    save_record(bundle, replace(record, verified=True))
    return engine, found


def _matching_record(bundle: Bundle) -> Record:
    file, cure = record_file(bundle), f"Run `analog-depth build {bundle.folder}` on this device."
    if not file.is_file():
        raise UserError(f"{bundle.folder} has no TensorRT engine. {cure}")
    with explained(f"{file} is damaged", ValueError, KeyError, TypeError, cure=cure):
        record = Record(**read_versioned(file, FORMAT))
    now = current_record(bundle)
    for differs, cause in (
        (record.manifest_sha256 != now.manifest_sha256, "was built for other weights or settings"),
        (record.gpu != now.gpu, f"was built for {record.gpu}, and this is {now.gpu}"),
        (
            record.tensorrt != now.tensorrt,
            f"was built with TensorRT {record.tensorrt}, and this is {now.tensorrt}",
        ),
        (record.plans != now.plans, "has changed since it was built"),
    ):
        if differs:
            raise UserError(f"The TensorRT engine in {bundle.folder} {cause}. {cure}")
    return record
