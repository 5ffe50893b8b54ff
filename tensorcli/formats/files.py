"""The files of one command: opens inputs once, and hands out the locked sink."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from tensorcli.core.address import STDIO, file_kind, is_file
from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError
from tensorcli.core.misspellings import no_such_path
from tensorcli.core.nodes import Container
from tensorcli.core.sink import Sink
from tensorcli.formats import registry
from tensorcli.formats.base import InUseError, ReadOptions
from tensorcli.storage.transaction import Transaction


class WriteOptions(NamedTuple):
    force: bool = False
    in_place: bool = False
    lock_timeout: float = 10.0


def _module(name: str) -> ModuleType:
    # Imported on need: h5py and zarr are slow to load, and zarr may be absent.
    return import_module(f"tensorcli.formats.{name}")


def _open_as(name: str, *arguments: object) -> Container:
    container: Container = _module(name).open_container(*arguments)
    return container


def is_stream(path: str) -> bool:
    return path in (STDIO, "/dev/stdin") or file_kind(path) == stat.S_IFIFO


class Files:
    def __init__(self, options: ReadOptions, scratch: Scratch) -> None:
        self._options = options
        self._scratch = scratch
        self._containers: dict[str, Container] = {}
        self._locked: str | None = None

    def open(self, path: str) -> Container:
        key = STDIO if path == "/dev/stdin" else path
        if key not in self._containers:
            try:
                self._containers[key] = self._open(key)
            except TensorError as error:
                raise error.about("stdin" if key == STDIO else path) from error
            except PermissionError as error:
                raise TensorError(
                    f"cannot read {path}: {error.strerror}", "Check its permissions."
                ) from error
        return self._containers[key]

    def peek(self, path: str, name: str) -> bool:
        """Whether a file that is about to be locked has this name now."""
        with closing(Files(self._options._replace(lock=False), self._scratch)) as unlocked:
            try:
                return unlocked.open(path).find(name) is not None
            except TensorError:
                # Opening it under the lock will give the cause.
                return False

    def _open(self, path: str) -> Container:
        if is_stream(path):
            spooled = _module("pipes").spool(path, self._scratch)
            return _open_as("npy", spooled, self._options, path)
        if not is_file(path):
            raise no_such_path(path)
        options = self._options
        if self._locked is not None and os.path.samefile(path, self._locked):
            options = options._replace(lock=False, while_written=False)
        return _open_as(self._input_format(path), path, options)

    def _input_format(self, path: str) -> str:
        described = self._options.raw_dtype is not None or self._options.raw_shape is not None
        return registry.input_format(path, raw_described=described)

    @contextmanager
    def create(self, path: str, options: WriteOptions, *, modifying: bool = False) -> Iterator[Sink]:
        """Lock the destination. Streams must be opened before this, and other inputs after it."""
        if path in (STDIO, "/dev/stdout"):
            yield _module("pipes").StdoutSink()
            return
        if not os.path.exists(path) and registry.format_by_suffix(path) is None:
            raise registry.unknown_suffix(path)
        change = Transaction(path, in_place=options.in_place, lock_timeout=options.lock_timeout)
        with closing(change), change.explaining():
            change.lock()
            self._locked = change.target if change.existed else None
            name, existing = self._destination(path, change.existed, options.force, modifying)
            with closing(_module(name).Writer(change, existing)) as sink:
                yield sink

    def _destination(
        self, path: str, exists: bool, force: bool, modifying: bool
    ) -> tuple[str, Container | None]:
        """The format to write, and what is there of it to keep."""
        name = registry.format_by_suffix(path)
        has_content = exists and (os.path.isdir(path) or os.path.getsize(path) > 0)
        found = registry.format_by_content(path) if has_content else None
        if modifying and has_content:
            existing = self._open_destination(path)
            return self._input_format(path), existing
        name = name or found
        if name is None:
            raise registry.unknown_suffix(path)
        if not has_content:
            return name, None
        if os.path.isdir(path):
            why = ", and Zarr is written only as a new store" * (registry.format_by_suffix(path) == "zarr")
            raise TensorError(f"{path} is an existing folder{why}", "Choose another name, or remove it.")
        if name == found and _module(name).Writer.has_names:
            return name, self._open_destination(path)
        if not force:
            raise TensorError(f"{path} exists already", "Add --force to replace it.")
        return name, None

    def _open_destination(self, path: str) -> Container:
        try:
            return self.open(path)
        except InUseError as error:
            # A SWMR writer marks the file in place of locking it. No option lets a second writer in.
            raise TensorError(error.cause, "Close it there first.") from error

    def close(self) -> None:
        for container in self._containers.values():
            container.close()
