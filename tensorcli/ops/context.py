"""The run context: everything that work needs and must release, in one object that a front end makes."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, Self

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError, TransferError
from tensorcli.core.notes import notes_to
from tensorcli.core.resources import Resources, available_memory, usable_cpus
from tensorcli.engines.base import Engine, Progress
from tensorcli.engines.registry import EngineOptions, start_engine
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.files import Files
from tensorcli.ops.select.reading import ReadSettings
from tensorcli.ops.variables.opening import Opener
from tensorcli.ops.workspace import Workspace

_SYSTEM_HINTS = {
    errno.ENOSPC: "Free some space, or choose another destination or --scratch.",
    errno.EDQUOT: "Free some space, or choose another destination or --scratch.",
    errno.EFBIG: "Raise `ulimit -f`, or choose another file system for the destination or --scratch.",
    errno.EACCES: "Check the permissions.",
    errno.EMFILE: "Raise `ulimit -n`, or lower --threads.",
}


class RunSettings(NamedTuple):
    """The settings of a run. None means the default for this machine."""

    engine: EngineOptions = EngineOptions()
    threads: int | None = None
    memory: int | None = None
    scratch: str | None = None


class RunContext:
    """Owns the engine, scratch space, open files, notes and cancellation, and changes no global state.

    Use it in a `with` block, and do each job inside `workspace`.
    """

    def __init__(
        self,
        settings: RunSettings = RunSettings(),  # noqa: B008 - it is immutable
        *,
        on_note: Callable[[str], None] | None = None,
        progress: Progress | None = None,
        cancellation: interrupts.Cancellation | None = None,
    ) -> None:
        self.settings = settings
        self.resources = Resources(
            settings.threads or usable_cpus(),
            settings.memory or available_memory() // 2,
            Scratch(settings.scratch),
        )
        self.cancellation = cancellation or interrupts.Cancellation()
        self._on_note, self._progress = on_note, progress or Progress()
        self._engine: Engine | None = None
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self.cancellation.active(), closing(self.resources.scratch):
            if self._engine is not None:
                self._engine.close()

    @property
    def engine(self) -> Engine:
        """The engine, which is started when it is first needed."""
        with self._starting, self.cancellation.active():
            if self._engine is None:
                self._engine = start_engine(self.settings.engine, self.resources, self._progress)
            return self._engine

    @contextmanager
    def workspace(
        self, reading: ReadSettings | None = None, files: ReadOptions | None = None
    ) -> Iterator[Workspace]:
        """A workspace for one job, in the calling thread.

        Its files close at the end, so the next job reopens them.
        """
        reading = reading or ReadSettings()
        opened = Files(
            files or ReadOptions(), self.resources.memory, self.resources.scratch, self._progress.received
        )
        with (
            self.cancellation.active(),
            notes_to(self._on_note),
            np.errstate(all="ignore"),
            opened.network.active(),
            closing(opened),
        ):
            try:
                yield Workspace(self.engine, opened, reading, Opener(reading.exclude))
            finally:
                # The tasks of an abandoned pass may still be reading the files that are about to close.
                if self._engine is not None:
                    self._engine.settle()

    def explain(self, error: Exception) -> TensorError | None:
        """Any error of a job in the user's terms, or None if it is a fault of tensorcli's own."""
        if self._engine is not None and (explained := self._engine.explain(error)):
            return explained
        return explain(error)


def explain(error: Exception) -> TensorError | None:
    """As `RunContext.explain`, for errors that need no engine to understand."""
    if isinstance(error, OSError) and error.errno:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        return TensorError(cause, _SYSTEM_HINTS.get(error.errno, ""))
    if isinstance(error, TransferError):
        return error.explained
    if isinstance(error, MemoryError):
        return TensorError("out of memory", "Lower --memory or --threads.")
    return error if isinstance(error, TensorError) else None
