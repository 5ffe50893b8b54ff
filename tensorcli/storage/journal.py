"""A record of the files that a multi-file change would leave behind if it were killed between renames."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress


def _fingerprint(path: str) -> list[int]:
    """What identifies a file across renames and links, and tells it from one that was put in its place."""
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class Journal:
    """The journal of one destination. Only the holder of the destination's lock may use it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def record(self, files: Iterable[tuple[str, str]]) -> None:
        """Record files: for each, a name in the journal's folder, and the file's present path."""
        entries = [[name, _fingerprint(path)] for name, path in files if os.path.lexists(path)]
        with open(self._path, "x") as journal:
            json.dump(entries, journal)

    def settle(self, keep: Callable[[], Collection[str]]) -> None:
        """Remove the recorded files, but for the names to `keep`, and then the record."""
        if not os.path.lexists(self._path):
            return
        folder, kept = os.path.dirname(self._path), keep()
        # A truncated journal was still being written, so nothing had been renamed yet.
        with suppress(OSError, ValueError, TypeError), open(self._path) as journal:
            for name, fingerprint in json.load(journal):
                with suppress(OSError):
                    path = os.path.join(folder, os.path.basename(name))
                    if name not in kept and _fingerprint(path) == fingerprint:
                        os.unlink(path)
        with suppress(OSError):
            os.unlink(self._path)
