"""From the FILE of an address to what lies there. A new kind of place is one more case in `locate`."""

import glob
import os
import re
import stat

from tensorcli.core.address import STDIO, natural_key
from tensorcli.core.errors import TensorError
from tensorcli.storage.local import find_local
from tensorcli.storage.source import ByteSource, Folder

# A folder with one of these is a Zarr store.
STORE_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def locate(path: str) -> ByteSource | Folder | None:
    """None if nothing is there; a TensorError if that cannot be told."""
    return find_local(path, path)


def find_input(path: str) -> ByteSource | Folder | None:
    """As `locate`, but a folder counts only if it is a store."""
    found = locate(path)
    return None if isinstance(found, Folder) and not any(map(found.find, STORE_MARKERS)) else found


def is_input(path: str) -> bool:
    """Whether `path` is something to open: a file, a pipe, or a folder that is a store."""
    try:
        return find_input(path) is not None
    except TensorError:
        return False


def is_stream(path: str) -> bool:
    """Whether it can be read only once."""
    try:
        return path in (STDIO, "/dev/stdin") or stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def matching_files(pattern: str) -> list[str]:
    # Brackets are an index or a part of the name, never a character class.
    found = glob.glob(re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern.replace("[", "[[]")), recursive=True)
    paths = sorted(filter(is_input, set(found)), key=natural_key)
    # Printed as it is, such a name would read back as stdin or an option.
    return [f"./{path}" if path.startswith("-") else path for path in paths]
