"""Changing any number of existing files, so that none changes until the drafts of all are written."""

import resource
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from tensorcli.core import interrupts
from tensorcli.formats.base import FileSink
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import Destination, WriteSettings, destination
from tensorcli.storage.postponed import PostponedCommits

# A file that stays locked keeps up to three descriptors open, and reading needs some too.
_DESCRIPTORS_FOR_A_FILE = 8


class SeveralFiles:
    """Files that change together. They stay locked up to `ulimit -n`; the rest are checked at the end."""

    def __init__(self, work: Workspace, writing: WriteSettings, cleanup: ExitStack) -> None:
        self._work, self._writing, self._cleanup = work, writing, cleanup
        self._postponed = cleanup.enter_context(closing(PostponedCommits()))
        self._locked: list[Destination] = []

    def _may_lock_another(self) -> bool:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return limit == resource.RLIM_INFINITY or len(self._locked) < limit // _DESCRIPTORS_FOR_A_FILE

    @contextmanager
    def drafting(self, path: str) -> Iterator[Destination]:
        locking = destination(self._work, path, self._writing, [], is_input=True)
        if self._may_lock_another():
            self._locked.append(self._cleanup.enter_context(locking))
            yield self._locked[-1]
            return
        with locking as target:
            yield target
            assert isinstance(target.sink, FileSink)
            target.sink.transaction.postponed = self._postponed
            target.sink.commit()

    def commit(self) -> None:
        with interrupts.deferred():
            self._postponed.commit()
            for target in self._locked:
                target.sink.commit()
