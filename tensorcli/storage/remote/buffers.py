"""Memory for fetched bytes.

The allocator keeps what is freed for each thread apart, which nearly doubles the peak, and fresh pages cost
as much as the download. So large buffers are mapped here, and used again.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

_GRAIN_BYTES = 256 << 10
_MOST_IDLE = 6


class Buffers:
    def __init__(self) -> None:
        self._idle: deque[mmap.mmap] = deque(maxlen=_MOST_IDLE)

    def new(self, size: int) -> memoryview:
        """Its memory comes back by itself, once no view of it is left."""
        if size < _GRAIN_BYTES:
            return memoryview(bytearray(size))
        memory = self._take(-(-size // _GRAIN_BYTES) * _GRAIN_BYTES)
        array = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(array, self._idle.append, memory)
        return array.data

    def _take(self, size: int) -> mmap.mmap:
        # Any thread may add to them meanwhile, so they are not iterated over.
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if len(memory := self._idle.popleft()) == size:
                    return memory
                self._idle.append(memory)
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)
