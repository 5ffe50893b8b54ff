"""The files that a pattern names. Unlike `glob`, it reports a folder that it cannot read."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from tensorcli.core.address import is_pattern, name_matcher, natural_key
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import is_http, is_url
from tensorcli.storage import locations
from tensorcli.storage.source import Folder


def _folder_at(path: str) -> Folder | None:
    try:
        found = locations.locate(path or ".")
    except TensorError:
        if os.path.islink(path) and not _is_forbidden(path):
            # A link that leads nowhere is no folder.
            return None
        raise
    return found if isinstance(found, Folder) else None


def _is_forbidden(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _expand(base: str, parts: Sequence[str], above: frozenset[Hashable] = frozenset()) -> Iterator[str]:
    """`above` has the folders that `**` has gone through, to stop at a cycle of symlinks."""
    if not parts:
        yield base
        return
    part, *rest = parts
    if not is_pattern(part):
        yield from _expand(os.path.join(base, part), rest)
        return
    if (folder := _folder_at(base)) is None or folder.identity in above:
        return
    # As in a shell, a wildcard does not stand for the dot that hides a name.
    names = [name for name in folder.names() if part.startswith(".") or not name.startswith(".")]
    if part == "**":
        yield from _expand(base, rest or ["*"])
        for name in names:
            yield from _expand(os.path.join(base, name), parts, above | {folder.identity})
        return
    start = os.path.join(base, "")
    for name in filter(name_matcher(part), names):
        yield from _expand(start + name, rest) if rest else [start + name]


def _root_of(pattern: str) -> str:
    """Where the search for a pattern starts: "/", "", or a URL up to the folder of its first wildcard."""
    if not is_url(pattern):
        return "/" if pattern.startswith("/") else ""
    start = re.split(r"[*?]", pattern)[0]
    if start.count("/") < 3:
        raise TensorError(f"{pattern}: a bucket or a repository cannot be a pattern", "Give its name.")
    return start[: start.rindex("/") + 1]


def names_many_files(path: str) -> bool:
    """Whether it is a pattern. HTTP URLs and the names of existing files never are."""
    return is_pattern(path) and not is_http(path) and not os.path.exists(path)


def matching_files(pattern: str) -> list[str]:
    """The files and stores that match; or, if there are none, the other folders that do."""
    root = _root_of(pattern)
    parts = re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern[len(root) :]).split("/")
    files, folders = [], []
    for path in set(_expand(root, parts)):
        if not is_url(path) and os.path.isfile(path):
            files.append(path)
            continue
        # What cannot be looked at counts as a file, and opening it then gives the cause.
        with suppress(TensorError):
            if (found := locations.locate(path)) is None:
                continue
            if isinstance(found, Folder) and not locations.is_store(found):
                folders.append(path)
                continue
        files.append(path)
    # Printed as it is, such a name would read back as stdin or an option.
    return [
        f"./{path}" if path.startswith("-") else path for path in sorted(files or folders, key=natural_key)
    ]
