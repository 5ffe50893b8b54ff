"""Helpers for the HDF5 library, whose names are bytes and whose errors come as many exception classes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from h5py import h5g

from tensorcli.core.errors import TensorError

# One of h5py's low-level identifiers: a file, an object, a type, a dataspace or a property list.
Id = Any

LIBRARY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
DAMAGE_HINT = "The file may be damaged: copy or write it again."


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogateescape")


def to_path(name: str) -> bytes:
    return to_bytes(f"/{name}")


def address_of(item: Id) -> int:
    """What identifies an object within its file. `h5o.get_info` would walk all of a chunk index."""
    return int(h5g.get_objinfo(item).objno[0])


def reason(error: BaseException) -> str:
    """HDF5's innermost message, without h5py's "Unable to synchronously ..." round it."""
    text = " ".join(str(error.args[-1] if error.args else error).split())
    inner = re.fullmatch(r"(?:Unable to|Can't) [^(]*\((.*)\)", text)
    return inner[1] if inner else text


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except LIBRARY_ERRORS as error:
        raise TensorError(f"{what}: {reason(error)}", DAMAGE_HINT) from error
