"""The open files of one job: it opens each input once, and hands out the locked sink."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from tensorcli.core.address import STDIO
from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError, TransferError
from tensorcli.core.misspellings import no_such_path
from tensorcli.core.nodes import Container
from tensorcli.core.notes import notes_to
from tensorcli.core.sink import Sink
from tensorcli.core.urls import is_url, refuse_url
from tensorcli.formats import recognition, table
from tensorcli.formats.base import (
    NO_RAW_OPTIONS,
    InUseError,
    RawOptions,
    ReadContext,
    ReadOptions,
    WriteOptions,
)
from tensorcli.formats.quantized.detection import has_weights, with_weights
from tensorcli.formats.table import Format
from tensorcli.storage import locations
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import LocalFile, LocalFolder
from tensorcli.storage.network import Network
from tensorcli.storage.source import ByteSource, Folder, together


def _output_format(path: str, found: Format | None) -> Format:
    hint = f"End it in {table.writable_suffixes()}, or use -."
    if found is None:
        raise TensorError(f"{path}: its suffix names no output format", hint)
    if found.writer is None:
        raise TensorError(f"{path}: tensorcli reads {found.title}, but does not write it", hint)
    return found


def _replacing_folder(
    old: Folder, named: Format | None, found: Format | None, options: WriteOptions
) -> Format:
    """The format to write in place of a folder. Its sink still checks that nothing foreign would be lost."""
    chosen = _output_format(old.label, found if named in (None, table.FOLDER) else named)
    if chosen is not found:
        raise TensorError(f"{old.label} is an existing folder", "Choose another name, or remove it.")
    if old.names() and not options.overwrite:
        how = "Zarr is written only as a new store" if chosen is table.ZARR else "nothing is added to one"
        raise TensorError(
            f"{old.label} is an existing folder, and {how}",
            "Choose another name, or replace all of it with --overwrite.",
        )
    return chosen


def _opened(found: Format, source: ByteSource | Folder, context: ReadContext) -> Container:
    file = found.open(source, context)
    return with_weights(file, source) if found.holds.parts and isinstance(source, ByteSource) else file


class Files:
    def __init__(
        self,
        options: ReadOptions,
        memory: int,
        scratch: Scratch,
        received: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.network = Network(memory, scratch, received)
        self._context = ReadContext(options, RunCaches(memory, scratch.parent), scratch, self._open_source)
        self._containers: dict[tuple[str, RawOptions], Container] = {}
        # The scratch copy of each stream, which can be read only once.
        self._spooled: dict[str, ByteSource] = {}
        # The real path of the destination, if it exists and this job has locked it.
        self._locked: str | None = None

    def adopt(self, container: Container, raw: RawOptions) -> None:
        """Register an in-memory container under its path, so that addresses can name it."""
        self._containers[container.path, raw] = container

    def open(self, path: str, raw: RawOptions = NO_RAW_OPTIONS) -> Container:
        key = (STDIO if path == "/dev/stdin" else path, raw)
        if key not in self._containers:
            try:
                with self.network.active():
                    self._containers[key] = self._open(*key)
            except TensorError as error:
                raise error.about("stdin" if key[0] == STDIO else path) from error
            except TransferError as error:
                # Nothing of it has been read, so a command may go on to its other inputs.
                raise error.explained from error
            except PermissionError as error:
                raise recognition.unreadable(error).about(path) from error
        return self._containers[key]

    def format_of(self, path: str) -> Format | None:
        """The format that `open` would choose with no options. None for a stream or an unreadable file."""
        with suppress(TensorError, OSError), self.network.active():
            if not locations.is_stream(path) and (source := locations.locate(path)) is not None:
                return recognition.input_format(source, NO_RAW_OPTIONS)
        return None

    def open_together(self, paths: Sequence[str], raw: RawOptions) -> None:
        """A hint that these are about to be opened, which saves time if they are many and remote."""

        def try_to_open(path: str) -> None:
            # `open` gives the cause again, for that file.
            with suppress(TensorError):
                self.open(path, raw)

        if len(paths) > 1 and is_url(paths[0]):
            list(together(True, try_to_open, paths))

    def unlocked(self) -> "closing[Files]":
        """Open files without locks, to look at them before they are locked."""
        options, caches, scratch, *_ = self._context
        return closing(Files(options._replace(lock=False), caches.memory, scratch))

    def peek(self, path: str, name: str) -> bool:
        """Whether a file that is about to be locked has this name now."""
        with self.unlocked() as unlocked:
            try:
                return unlocked.open(path).find(name) is not None
            except TensorError:
                # Opening it under the lock will give the cause.
                return False

    def is_quantized_model(self, path: str) -> bool:
        """Whether it is a folder whose checkpoint has quantized weights. It may be about to be locked."""
        from tensorcli.formats.folder.contents import checkpoint_name

        # The real opening, later, will report any error and give the notes.
        with self.unlocked() as files, files.network.active(), notes_to(None), suppress(TensorError):
            if isinstance(folder := locations.locate(path), Folder) and checkpoint_name(folder):
                return has_weights(files.open(path))
        return False

    def _open(self, path: str, raw: RawOptions) -> Container:
        if locations.is_stream(path):
            from tensorcli.formats.pipes import spool, stream_format

            if path not in self._spooled:
                self._spooled[path] = spool(path, raw, self._context.scratch)
            copy = self._spooled[path]
            return _opened(stream_format(copy, raw), copy, self._context._replace(raw=raw))
        if (source := locations.locate(path)) is None:
            raise no_such_path(path)
        return self._open_source(source, raw)

    def _open_source(self, source: ByteSource | Folder, raw: RawOptions) -> Container:
        context = self._context._replace(raw=raw)
        if isinstance(source, LocalFile | LocalFolder):
            is_destination = self._locked is not None and os.path.samefile(source.path, self._locked)
            source.may_change = is_destination or context.options.while_written
            if is_destination:
                # This job holds the writer's lock already, and would wait for itself.
                context = context._replace(options=context.options._replace(lock=False, while_written=False))
        return _opened(recognition.input_format(source, raw), source, context)

    @contextmanager
    def create(
        self, path: str, options: WriteOptions, *, modifying: RawOptions | None = None, is_input: bool = False
    ) -> Iterator[Sink]:
        """Lock the destination. Streams must be opened before this, and other inputs after it.

        `modifying` describes a destination whose tensor is to be changed in part, should it be raw.
        With `is_input` it may exist without `force`, because the caller has rules of its own for that.
        """
        if path in (STDIO, "/dev/stdout"):
            from tensorcli.formats.pipes import StdoutSink

            yield StdoutSink()
            return
        refuse_url(path)
        makes_folder = not os.path.exists(path) and _output_format(path, table.by_suffix(path)).makes_folder
        # A job that only reads need not wait for this import.
        from tensorcli.storage.transaction import Transaction

        change = Transaction(
            path,
            in_place=options.in_place,
            lock_timeout=options.lock_timeout,
            needs_lock=self._context.options.lock,
        )
        with closing(change), change.explaining():
            change.lock(makes_folder=makes_folder)
            self._locked = change.target if change.existed else None
            reading = self._context.options._replace(destination=self._locked)
            self._context = self._context._replace(options=reading)
            chosen, existing = self._destination(path, options, is_input, modifying)
            with closing(chosen.sink(change, existing, options)) as sink:
                yield sink

    def _destination(
        self, path: str, options: WriteOptions, is_input: bool, modifying: RawOptions | None
    ) -> tuple[Format, Container | None]:
        """The format to write, and the existing contents to keep."""
        old, named = None if self._locked is None else locations.locate(path), table.by_suffix(path)
        if old is None or (isinstance(old, ByteSource) and not old.size):
            return _output_format(path, named), None
        if modifying is not None:
            if options.overwrite:
                raise TensorError(
                    f"--overwrite would discard the tensor of {path} that is being written into",
                    "Leave --overwrite out.",
                )
            existing = self._open_destination(path, modifying)
            return _output_format(path, recognition.input_format(old, modifying)), existing
        found = recognition.by_content(old)
        if isinstance(old, Folder):
            return _replacing_folder(old, named, found, options), None
        if found and found.writer and found is not table.TEXT and named and not options.overwrite:
            # A tensor file that is merely named like text, a C header or a picture keeps its format.
            named = found if named is table.TEXT or named.reader is None else named
        if options.is_removing:
            return _output_format(path, recognition.input_format(old, NO_RAW_OPTIONS)), None
        if named is table.NETCDF and found is table.CLASSIC_NETCDF and not options.overwrite:
            raise TensorError(
                f"{path} is classic netCDF, which tensorcli reads, but does not write into",
                "Write a new file, or replace all of this one by netCDF-4 with --overwrite.",
            )
        if named is table.NETCDF and found is table.HDF5 and not options.overwrite:
            named = found
        # A .mat or .ckpt may be HDF5, which can be written though what its suffix names cannot.
        chosen = _output_format(path, named if named and named.writer else found or named)
        if chosen.is_folder:
            raise TensorError(
                f"{path} exists as a file, and {chosen.title} is written only as a new store or folder",
                "Choose another name, or remove it.",
            )
        if chosen is found and chosen.holds.names and not options.overwrite:
            return chosen, self._open_destination(path, NO_RAW_OPTIONS)
        if not (options.force or options.overwrite or is_input):
            raise TensorError(f"{path} exists already", "Add --force to replace it.")
        return chosen, None

    def _open_destination(self, path: str, raw: RawOptions) -> Container:
        try:
            return self.open(path, raw)
        except InUseError as error:
            # A SWMR writer marks the file in place of locking it. No option lets a second writer in.
            raise TensorError(error.cause, "Close it there first.") from error

    def close(self) -> None:
        self.network.close()
        for container in self._containers.values():
            container.close()
        self._context.caches.clear()
