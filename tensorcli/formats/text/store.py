"""Where parsed values wait: in memory if their file is small, and else in a scratch file."""

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.disk import SCRATCH_HINT, Scratch
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import InMemory, Source
from tensorcli.storage.file_array import FileArray, bytes_of
from tensorcli.storage.local import LocalFile

_HELD_BYTES = 1 << 20


def scratch_for(size: int, scratch: Scratch) -> Scratch | None:
    """None if the values that come of so many bytes may stay in memory."""
    return scratch if size > _HELD_BYTES else None


class ValueStore:
    """Values of one type, which grow at their end."""

    def __init__(self, dtype: DType, scratch: Scratch | None) -> None:
        self.dtype, self._scratch, self.count = dtype, scratch, 0
        self._held = bytearray()
        self._path: str | None = None

    def append(self, values: HostArray) -> None:
        self.count += values.size
        data = bytes_of(np.ascontiguousarray(values, self.dtype))
        if self._scratch is None:
            self._held += data
            return
        self._path = self._path or self._scratch.new_path()
        try:
            with open(self._path, "ab") as file:
                file.write(data)
        except OSError as error:
            raise TensorError(
                f"cannot keep its values as {self._path}: {error.strerror}", SCRATCH_HINT
            ) from error

    def source(self, shape: Shape | None = None) -> Source:
        shape = (self.count,) if shape is None else shape
        if self._path is None:
            return InMemory(np.frombuffer(self._held, self.dtype).reshape(shape))
        return FileArray(LocalFile(self._path), 0, shape, self.dtype)
