"""Writing `.png`. It is given colours: `ops/write/picture.py` makes them of any other tensor."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from PIL import Image

from tensorcli.core.dtypes import dtype_name, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import TensorNode
from tensorcli.core.sink import MemorySlot, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_unused_storage_options

# Higher levels are slower, and gain little on data as noisy as most tensors.
_COMPRESS_LEVEL = 3


class Writer(FileSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        if spec.shape is None or spec.dtype is None:
            return "it has no values that can be read"
        return None if is_number(spec.dtype) else f"it holds {dtype_name(spec.dtype)}, not numbers"

    def begin(self, specs: Sequence[Spec]) -> None:
        note_unused_storage_options(specs, self.format)

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None
        yield MemorySlot(pixels := np.empty(spec.shape, np.uint8))
        with open(self.transaction.fresh(), "wb") as draft:
            Image.fromarray(pixels).save(draft, "PNG", compress_level=_COMPRESS_LEVEL)

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError(f"{self.path} is a picture, which cannot be changed in part", "Write it anew.")
