"""What was probably meant by an address that leads nowhere."""

import os
from collections.abc import Sequence
from contextlib import suppress

from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import INDEX_HINT


def bracket_hint(text: str) -> str:
    """For a path or a name that does not exist, once its index has been taken off."""
    if text.endswith("["):
        return INDEX_HINT
    if text.count("[") > text.count("]"):
        return "Its index is not closed with a ]."
    return "An address has one index, with commas between the axes." if text.endswith("]") else ""


def nearest_hint(name: str, names: Sequence[str], cutoff: float = 0.5) -> str:
    import difflib

    last = name.lower().rpartition("/")[2]
    same_end = [other for other in names if other.lower().rpartition("/")[2] == last]
    close = dict.fromkeys([*difflib.get_close_matches(name, names, cutoff=cutoff), *same_end[:3]])
    return f"Did you mean {' or '.join(close)}?" if close else ""


def no_such_path(path: str) -> TensorError:
    if os.path.isdir(path):
        return TensorError(
            "it is a folder, and no Zarr store", f"Name its files: '{os.path.join(path, '*')}'"
        )
    try:
        os.stat(path)
    except NotADirectoryError:
        file = path
        while not os.path.exists(file):
            file = os.path.dirname(file)
        return TensorError(f"{file} is not a folder", f"Did you mean {file}:{path[len(file) + 1 :]}?")
    except (OSError, ValueError):
        pass
    (folder, name), neighbours = os.path.split(path), []
    with suppress(OSError):
        neighbours = os.listdir(folder or ".")
    hint = bracket_hint(name) or nearest_hint(name, neighbours, cutoff=0.8)
    return TensorError("no such file", hint or "Check the path.")
