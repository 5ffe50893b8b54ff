"""Writing a new folder with a `.npy` file for each tensor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import TensorNode
from tensorcli.core.sink import Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_lost_attrs, note_unused_storage_options, tensor_specs
from tensorcli.formats.members import plain_bytes
from tensorcli.formats.npy_header import header_bytes, npy_refusal
from tensorcli.storage.file_array import FileSlot, WritableArray
from tensorcli.storage.local import allocate

_SUFFIX = ".npy"
_MAX_NAME_BYTES = 255


def _name_fault(name: str) -> str | None:
    for part in f"{name}{_SUFFIX}".split("/"):
        if not part or part.startswith("."):
            return "a part of its name starts with a dot, which would hide the file or lead out of the folder"
        try:
            is_allowed = "\0" not in part and len(os.fsencode(part)) <= _MAX_NAME_BYTES
        except UnicodeError:
            is_allowed = False
        if not is_allowed:
            return f"{part!r:.80} cannot be the name of a file"
    return None


def _reraise(error: OSError) -> None:
    raise error


class Writer(FileSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        return npy_refusal(spec) or _name_fault(spec.name)

    def begin(self, specs: Sequence[Spec]) -> None:
        if self.transaction.existed:
            self._require_only_tensors()
        note_lost_attrs(specs, _SUFFIX)
        note_unused_storage_options(specs, _SUFFIX)
        self._folder = self.transaction.fresh_folder(sum(map(plain_bytes, tensor_specs(specs))))

    def _require_only_tensors(self) -> None:
        """Refuse to replace a folder that holds other things, so that a typo cannot destroy them."""
        for parent, folders, files in os.walk(self.path, onerror=_reraise):
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            if others := links + [name for name in files if not name.endswith(_SUFFIX)]:
                raise self.would_lose(os.path.join(parent, min(others)))

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None and spec.dtype is not None
        path, label = (os.path.join(folder, spec.name + _SUFFIX) for folder in (self._folder, self.path))
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "xb").close()
        except (FileExistsError, NotADirectoryError) as error:
            # Such as two names that differ in case alone, on a file system that ignores it.
            raise TensorError(
                f"{label} clashes with the file of another tensor", "Leave one of them out with --exclude."
            ) from error
        header = header_bytes(spec.shape, spec.dtype)
        file = allocate(path, len(header) + plain_bytes(spec), header, label)
        yield FileSlot(WritableArray(file, len(header), spec.shape, spec.dtype))

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError(
            f"{self.path} is a folder, which is only written whole", f"Name the file itself: {node.address}"
        )
