"""The files of a split model. Any of them opens the whole, so a list of files must keep only one."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from tensorcli.core.errors import TensorError
from tensorcli.core.urls import plain_path
from tensorcli.formats.signatures import HEAD_BYTES
from tensorcli.storage.source import ByteSource

# How llama.cpp names the parts of a model.
PART_NAME = re.compile(r"([^/]*)-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)


def later_parts(paths: Iterable[str], find: Callable[[str], object]) -> set[str]:
    """The files that are later parts of a model which is in the list already. `find` opens a path."""
    firsts: dict[tuple[str, str], str] = {}
    later = set()
    for path in paths:
        part = PART_NAME.search(plain := plain_path(path))
        if part and firsts.setdefault((plain[: part.end(1)], part[3]), path) != path:
            # The name alone proves nothing. A file that cannot be read stays, and its reader says why.
            with suppress(OSError, TensorError):
                source = find(path)
                if isinstance(source, ByteSource) and b"split.count" in source.read(0, HEAD_BYTES):
                    later.add(path)
    return later
