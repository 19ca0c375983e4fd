"""The autopilot parameters that avoidance needs, and which of them are wrong."""

from collections.abc import Callable
from typing import NamedTuple


class Need(NamedTuple):
    names: tuple[str, ...]  # today's, and any earlier one
    accepts: Callable[[float], bool]
    advice: str


def px4_needs(version: tuple[int, int] | None) -> list[Need]:
    modes = (0, 3, 4) if not version else (4,) if version >= (1, 16) else (0, 3)
    return [
        Need(("CP_DIST",), lambda value: value > 0, "set the metres to keep from obstacles"),
        Need(("CP_GO_NO_DATA",), lambda value: value == 0, "set 0, or PX4 flies where it is blind"),
        Need(("CP_DELAY",), lambda value: value > 0, "set the whole delay, the airframe's too"),
        Need(("MPC_POS_MODE",), modes.__contains__, "set 0 or 3 up to PX4 1.15, and 4 from 1.16"),
    ]


ARDUPILOT_NEEDS = [
    Need(("PRX1_TYPE", "PRX_TYPE"), lambda value: value == 2, "set 2 (MAVLink), and reboot"),
    Need(("PRX1_ORIENT", "PRX_ORIENT"), lambda value: value == 0, "set 0, or the scan is mirrored"),
    Need(("PRX1_YAW_CORR", "PRX_YAW_CORR"), lambda value: value == 0, "set 0, or the scan turns"),
    Need(("PRX1_MIN", "PRX_MIN"), lambda value: value == 0, "set 0, or what is nearer is ignored"),
    Need(("AVOID_ENABLE",), lambda value: value % 4 >= 2, "set 7, which includes proximity"),
    Need(("AVOID_MARGIN",), lambda value: value > 0, "set the metres to keep from obstacles"),
    Need(("AVOID_BEHAVE",), lambda value: value == 1, "set 1, or it slides to where it is blind"),
    Need(("PRX_FILT",), lambda value: not 0 < value < 2, "set 0, or obstacles count late"),
]


def wrong(needs: list[Need], values: dict[str, float]) -> dict[str, str]:
    """What to tell the user, by the parameter's name."""
    return {
        name: f"{name} is {values[name]:g}: {need.advice}."
        for need in needs
        for name in need.names
        if name in values and not need.accepts(values[name])
    }


def unread(needs: list[Need], values: dict[str, float]) -> list[Need]:
    return [need for need in needs if values.keys().isdisjoint(need.names)]
