"""rclpy's messages, by the name of their type."""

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
    arrays = {
        name: fields.pop(name)
        for name in _sequences(kind) & fields.keys()
        if isinstance(fields[name], np.ndarray)
    }
    message = message_type(kind)(**fields)
    for name, values in arrays.items():  # the constructor would copy them twice more
        own = getattr(message, name)
        own.frombytes(np.ascontiguousarray(values, own.typecode).view(np.uint8).data)
    return message
