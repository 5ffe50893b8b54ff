"""Drafts that are committed together later, when there are too many files to keep them all locked."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError


def _state(path: str) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


class _Waiting(NamedTuple):
    draft: str
    target: str
    label: str
    target_state: tuple[int, int, int] | None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the file again. It is an error if another writer has changed it meanwhile, or holds it now."""
        changed = TensorError(f"another program wrote to {self.label} meanwhile", "Run the command again.")
        with open(self.target, "r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                # Any other error is of a file system without locks, which the transaction has judged.
                if isinstance(error, BlockingIOError):
                    raise changed from error
            if _state(self.target) != self.target_state or not os.path.exists(self.draft):
                raise changed
            yield


class PostponedCommits:
    """Each draft waits in its transaction's folder, which the next writer of that file clears away."""

    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []
        interrupts.promise_clean_up(self.close)

    def take(self, draft: str, folder: str, target: str, label: str) -> None:
        # A name of its own, so that no other run's draft can be taken for it.
        waiting = _Waiting(os.path.join(folder, os.urandom(8).hex()), target, label, _state(target))
        self._waiting.append(waiting)
        os.makedirs(folder, exist_ok=True)
        os.replace(draft, waiting.draft)

    def commit(self) -> None:
        """Check every file, and only then rename the drafts."""
        for each in self._waiting:
            with each.locked():
                pass
        for each in self._waiting:
            with each.locked():
                os.replace(each.draft, each.target)
                with suppress(OSError):
                    os.rmdir(os.path.dirname(each.draft))

    def close(self) -> None:
        with interrupts.deferred():
            interrupts.cleaned_up(self.close)
            while self._waiting:
                draft = self._waiting.pop().draft
                with suppress(OSError):
                    os.unlink(draft)
                with suppress(OSError):
                    os.rmdir(os.path.dirname(draft))
