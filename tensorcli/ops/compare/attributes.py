"""Comparing attributes, whatever format they come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcli.core.nodes import Attrs, Unreadable
from tensorcli.kernels.differences import same_values


def same_attribute(first: Any, second: Any) -> bool:
    """Whether two attributes are equal. How text is stored is ignored, and a value equals an array of one."""
    if isinstance(first, Unreadable) or isinstance(second, Unreadable):
        return False
    if isinstance(first, str) and isinstance(second, str):
        # Not through NumPy, since a model's vocabulary is a list of 150,000 strings.
        return first == second
    if isinstance(first, dict) or isinstance(second, dict):
        return isinstance(first, dict) and isinstance(second, dict) and not differing([first, second])
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_attribute, first, second))
    try:
        left, right = np.atleast_1d(first, second)
    except ValueError:
        # A ragged list, against something that is not a list.
        return False
    return left.shape == right.shape and bool(same_values(left, right).all())


def differing(attrs: Sequence[Attrs]) -> list[str]:
    """The keys whose values are not the same in all the sets of attributes."""
    keys = dict.fromkeys(key for each in attrs for key in each)
    return [
        key
        for key in keys
        if not all(key in each for each in attrs)
        or not all(same_attribute(attrs[0][key], each[key]) for each in attrs[1:])
    ]


def attribute_text(value: Any) -> str:
    """An attribute's value for a message. Text is shown as text, however it is stored."""
    if isinstance(value, np.ndarray) and (value.size == 1 or value.dtype.kind in "SUO"):
        value = value.reshape(-1)[0] if value.size == 1 else value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(attribute_text, value))}]"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
