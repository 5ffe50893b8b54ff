"""Suggestions for an address that names nothing."""

import heapq
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import INDEX_HINT
from tensorcli.core.urls import KNOWN_SCHEMES, is_url

# difflib is slow, so it ranks only this many names, and only by their ends.
_MOST_RANKED = 200
_LONGEST_COMPARED = 200


def bracket_hint(text: str) -> str:
    """A hint about brackets, for a path or a name that does not exist even without its index."""
    if text.endswith("["):
        return INDEX_HINT
    if text.count("[") > text.count("]"):
        return "Its index is not closed with a ]."
    return "An address has one index, with commas between the axes." if text.endswith("]") else ""


def _likeliest(name: str, names: Sequence[str]) -> Sequence[str]:
    """The candidates that share the most letter pairs with `name`, and are closest to it in length."""
    if len(names) <= _MOST_RANKED:
        return names
    pairs = {name[at : at + 2] for at in range(len(name) - 1)[-_LONGEST_COMPARED:]}
    return heapq.nlargest(
        _MOST_RANKED,
        names,
        lambda other: sum(map(other.__contains__, pairs)) - abs(len(other) - len(name)) / 2,
    )


def nearest_hint(name: str, names: Sequence[str], cutoff: float = 0.5) -> str:
    import difflib

    last = name.lower().rpartition("/")[2]
    same_end = [other for other in names if other.lower().rpartition("/")[2] == last]
    ends = {other[-_LONGEST_COMPARED:]: other for other in _likeliest(name, names)}
    nearest = difflib.get_close_matches(name[-_LONGEST_COMPARED:], ends, cutoff=cutoff)
    close = dict.fromkeys([*(ends[end] for end in nearest), *same_end[:3]])
    return f"Did you mean {' or '.join(close)}?" if close else ""


def no_such_path(path: str) -> TensorError:
    if page := re.match(r"hf://(?:\w+s/)?[^/]+/[^/@]+(/(?:blob|resolve|tree)/[^/]+)", path):
        meant = f"{path[: page.start(1)]}@{page[1].rpartition('/')[2]}{path[page.end() :]}"
        return TensorError("no such file on the server", f"Did you mean {meant}?")
    if is_url(path):
        return TensorError("no such file on the server", bracket_hint(path) or "Check the address.")
    if re.match(r"[a-z][a-z0-9+]*://", path):
        return TensorError("no such file", KNOWN_SCHEMES)
    try:
        os.stat(path)
    except NotADirectoryError:
        file = path
        while not os.path.exists(file):
            file = os.path.dirname(file)
        meant = f"{file}:{path[len(file) + 1 :]}".removesuffix(":")
        return TensorError(f"{file} is not a folder", f"Did you mean {meant}?")
    except (OSError, ValueError):
        pass
    (folder, name), neighbours = os.path.split(path.rstrip("/")), []
    with suppress(OSError):
        neighbours = os.listdir(folder or ".")
    hint = bracket_hint(name) or nearest_hint(name, neighbours, cutoff=0.8)
    return TensorError("no such file", hint or "Check the path.")
