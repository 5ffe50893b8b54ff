"""Room in `--scratch` for decoded data that is wanted again, and that the budget cannot hold."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable

from tensorcli.core.disk import SCRATCH_HINT, require_space
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import write_all
from tensorcli.storage.source import ByteRange, ByteSource


class Spill(ByteSource):
    """One scratch file for a whole run. It has no name, so nothing is left behind."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or tempfile.gettempdir()
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._descriptor, self._lock = file.fileno(), threading.Lock()
        self.label, self.identity, self.path, self.size = "a --scratch file", object(), None, 0

    @staticmethod
    def of(caches: RunCaches) -> "Spill":
        return caches.kept("spill", None, None, lambda: Spill(caches.spill_folder), 0)

    def add(self, label: str, size: int, pieces: Iterable[memoryview]) -> int:
        """Gives the offset of the pieces, which have `size` bytes in all."""
        require_space(self._folder, size, f"inflating {label}", SCRATCH_HINT)
        with self._lock:
            start = offset = self.size
            self.size += size
        for piece in pieces:
            write_all(self._descriptor, piece, offset)
            offset += len(piece)
        return start

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        for offset, buffer in ranges:
            rest = buffer.cast("B") if buffer else buffer
            while rest:
                if not (count := os.preadv(self._descriptor, [rest], offset)):
                    raise self.truncated(offset, offset + len(rest))
                rest, offset = rest[count:], offset + count
