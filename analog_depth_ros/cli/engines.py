"""`export`, `build` and `verify`."""

from functools import partial
from pathlib import Path

import click

from analog_depth_ros.cli.options import PATH, Command, configured, out_option, overwrite_option
from analog_depth_ros.config import Config
from analog_depth_ros.errors import UserError
from analog_depth_ros.io.files import claim

bundle_argument = click.argument("bundle", metavar="DIR", type=PATH)


def moved_options(command: Command) -> Command:
    for name in ("adapter", "model"):
        text = f"Where the bundle's {name} is now, if torch needs it and it has moved."
        command = click.option(f"--{name}", default="", help=text)(command)
    return command


@click.command()
@out_option("The bundle's folder.")
@click.option(
    "--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp16", show_default=True
)
@click.option(
    "--attention",
    type=click.Choice(["fused", "explicit"]),
    default="fused",
    show_default=True,
    help="explicit is slower, and the cure when a TensorRT engine fails verification.",
)
@click.option("--footage", help="For int8: a recording of your own to calibrate on.")
@overwrite_option
@configured("model", "adapter", "lens", "bag")
def export(
    out: Path, precision: str, attention: str, footage: str | None, overwrite: bool, config: Config
) -> None:
    """Write a portable bundle: ONNX, a manifest and reference outputs."""
    from analog_depth_ros.engines.choose import require_torch

    if (precision == "int8") != bool(footage):
        raise UserError(
            "--precision int8 and --footage go together: int8 is calibrated on footage."
        )
    claim(out, overwrite, [Path(name) for name in (config.model, config.adapter) if name])
    require_torch()
    from analog_depth_ros.engines.export import export as export_bundle
    from analog_depth_ros.evaluate.shots import sample_pictures

    pictures = partial(sample_pictures, footage, config) if footage else None
    export_bundle(config, out, precision, attention, pictures)
    click.echo(f"Wrote {out}. On the device that will fly, run: analog-depth build {out}")


@click.command()
@bundle_argument
@click.option(
    "--via", type=click.Choice(["onnx", "torch-tensorrt"]), default="onnx", show_default=True
)
@moved_options
def build(bundle: Path, via: str, model: str, adapter: str) -> None:
    """Build a bundle's TensorRT engine on this device, and verify it."""
    from analog_depth_ros.engines.build import build as build_plans
    from analog_depth_ros.engines.bundle import Bundle

    click.echo(
        "Verified {}: off by {}.".format(
            *build_plans(Bundle.open(bundle), via, Config(model=model, adapter=adapter))
        )
    )


@click.command()
@bundle_argument
@click.option(
    "--backend",
    type=click.Choice(["auto", "tensorrt", "torch", "onnx"]),
    default="auto",
    show_default=True,
)
@moved_options
def verify(bundle: Path, backend: str, model: str, adapter: str) -> None:
    """Check an engine against its bundle's reference outputs."""
    from analog_depth_ros.engines.bundle import Bundle
    from analog_depth_ros.engines.choose import verify_bundle

    click.echo(
        "Verified {}: off by {}.".format(
            *verify_bundle(Bundle.open(bundle), backend, Config(model=model, adapter=adapter))
        )
    )
