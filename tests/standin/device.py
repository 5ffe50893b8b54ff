"""The stand-in's device: limited memory, and streams.

Work is done at once, but counts as unfinished until its stream is synchronised. Whatever would go wrong
if it really were unfinished is added to `gpu.faults`.
"""

import threading
import weakref
from collections import Counter

import numpy as np


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(
            {35: "cudaErrorInsufficientDriver", 100: "cudaErrorNoDevice"}.get(status, "cudaError")
        )
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Stream:
    def __init__(self, *, non_blocking=False):
        self.non_blocking = non_blocking
        self.finished = 0
        self.copies = []
        # Copies to the host that have been asked for: the array, and what it will hold.
        self.arrivals = []
        self.is_busy = False

    def __enter__(self):
        self.outer, gpu.thread.stream = gpu.thread.stream, self
        return self

    def __exit__(self, *error):
        gpu.thread.stream = self.outer

    def synchronize(self):
        if self.is_busy:
            gpu.wait()
        self.is_busy = False
        while self.arrivals:
            np.copyto(*self.arrivals.pop())
        self.finish_copies(self.copies)
        self.finished += 1

    def finish_copies(self, copies):
        for copy in copies:
            buffer, sent = copy
            if any(copy is waiting for waiting in self.copies) and buffer.tobytes() != sent:
                gpu.faults.append("a pinned buffer was changed while it was being copied")
        self.copies = [copy for copy in self.copies if all(copy is not done for done in copies)]

    def is_ordered_with(self, other):
        """The legacy default stream waits for all blocking streams, and they for it."""
        pair = (self, other)
        return self is other or (DEFAULT_STREAM in pair and not any(stream.non_blocking for stream in pair))


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.copies = DEFAULT_STREAM, []

    def record(self):
        self.stream = gpu.thread.stream
        self.copies = list(self.stream.copies)

    def synchronize(self):
        if any(copy is waiting for copy in self.copies for waiting in self.stream.copies):
            gpu.wait()
        if self.copies:
            self.stream.finish_copies(self.copies)
            self.copies = []


DEFAULT_STREAM = Stream()


class Thread(threading.local):
    stream = DEFAULT_STREAM
    device = 0


class Gpu:
    def __init__(self):
        self.lock = threading.RLock()
        self.pinned = weakref.WeakValueDictionary()
        self.used = 0
        self.reset()

    def reset(self):
        self.thread = Thread()
        self.memory = 4 << 30
        self.devices = 1
        # What every call of the runtime fails with, if anything.
        self.status = 0
        self.peak = self.used
        self.faults = []
        self.launches = Counter()
        # How often the host has stood still for unfinished work.
        self.waits = 0
        self.devices_used = set()
        self.streams_used = set()
        self.pinned_allocations = 0

    def launch(self, name):
        with self.lock:
            self.launches[name] += 1
            self.thread.stream.is_busy = True
            self.devices_used.add(self.thread.device)
            self.streams_used.add(self.thread.stream)

    def wait(self):
        with self.lock:
            self.waits += 1

    def is_pinned(self, array):
        return id(root_of(array)) in self.pinned


gpu = Gpu()


def root_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Allocation:
    """Memory from the pool, which will hand it to the same stream again as soon as it is freed."""

    size = 0

    def __init__(self, size):
        self.uses = []
        with gpu.lock:
            if gpu.used + size > gpu.memory:
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
            gpu.used += size
            gpu.peak = max(gpu.peak, gpu.used)
        self.size = size
        self.owner = gpu.thread.stream

    def _unordered_uses(self, stream):
        return [
            (part, wrote)
            for user, finished, part, wrote in self.uses
            if user.finished == finished and not user.is_ordered_with(stream)
        ]

    def use(self, part, *, writing):
        stream = gpu.thread.stream
        with gpu.lock:
            for other, wrote in self._unordered_uses(stream):
                if (wrote or writing) and np.shares_memory(part, other):
                    gpu.faults.append("two streams used one array with nothing to order them")
            self.uses = [use for use in self.uses[-32:] if use[0].finished == use[1]]
            self.uses.append((stream, stream.finished, part, writing))

    def __del__(self):
        with gpu.lock:
            gpu.used -= self.size
            if self.uses and self._unordered_uses(self.owner):
                gpu.faults.append("an array was freed while another stream was still using it")
