"""Finding the file or folder that an address names. To add a kind of place, add a case to `locate`."""

import os
import stat

from tensorcli.core.address import STDIO
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import is_url
from tensorcli.storage.local import find_local
from tensorcli.storage.network import find_remote
from tensorcli.storage.source import STORE_MARKERS, ByteSource, Folder


def locate(path: str) -> ByteSource | Folder | None:
    """The file or folder at a path or URL. None if nothing is there; a TensorError if that is unknown."""
    return find_remote(path) if is_url(path) else find_local(path, path)


def is_store(folder: Folder) -> bool:
    return any(map(folder.find, STORE_MARKERS))


def is_file_or_store(path: str) -> bool:
    """Whether it is a file, a pipe or a Zarr store. False if it cannot be examined."""
    try:
        found = locate(path)
        return is_store(found) if isinstance(found, Folder) else found is not None
    except TensorError:
        return False


def is_folder(path: str) -> bool:
    try:
        return isinstance(locate(path), Folder)
    except TensorError:
        return False


def is_stream(path: str) -> bool:
    """Whether it can be read only once."""
    try:
        return path in (STDIO, "/dev/stdin") or stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False
