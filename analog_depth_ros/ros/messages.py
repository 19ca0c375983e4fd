"""rclpy's messages, by the name of their type."""

import array
import importlib
from functools import cache
from typing import Any

import numpy as np


@cache
def message_type(kind: str) -> Any:
    module, _, name = kind.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module), name)


@cache
def _sequences(kind: str) -> set[str]:
    fields = message_type(kind).get_fields_and_field_types()
    return {name for name, form in fields.items() if form.startswith("sequence")}


def make(kind: str, /, **fields: Any) -> Any:
    for name in _sequences(kind) & fields.keys():
        if isinstance(values := fields[name], np.ndarray):
            # rclpy takes an `array.array` as it is, and anything else element by element.
            fields[name] = array.array(values.dtype.char)
            fields[name].frombytes(values.view(np.uint8).data)
    return message_type(kind)(**fields)
