"""A record of the files that a change of several may leave behind, if it is killed between its renames."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress


def _fingerprint(path: str) -> list[int]:
    """It survives renaming and linking, and tells our file from one that someone has put in its place."""
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class Journal:
    """Only the holder of the destination's lock may use it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def record(self, files: Iterable[tuple[str, str]]) -> None:
        """Each is a name in the journal's folder, and where the file that has or may get that name is now."""
        entries = [[name, _fingerprint(path)] for name, path in files if os.path.lexists(path)]
        with open(self._path, "x") as journal:
            json.dump(entries, journal)

    def settle(self, keep: Callable[[], Collection[str]]) -> None:
        """Remove the recorded files, but for the names to `keep`, and then the record."""
        if not os.path.lexists(self._path):
            return
        folder, kept = os.path.dirname(self._path), keep()
        # One that is cut short was being written before anything had been renamed.
        with suppress(OSError, ValueError, TypeError), open(self._path) as journal:
            for name, fingerprint in json.load(journal):
                with suppress(OSError):
                    path = os.path.join(folder, os.path.basename(name))
                    if name not in kept and _fingerprint(path) == fingerprint:
                        os.unlink(path)
        with suppress(OSError):
            os.unlink(self._path)
