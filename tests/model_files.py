"""What the tests of GGUF and ONNX share: reading back, counting reads, and fuzzing a reader."""

import random
import signal
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import to_slices, whole
from tensorcli.formats.base import ReadContext, ReadOptions
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import LocalFile
from tensorcli.storage.source import ByteSource
from tests.opening import open_container


def assert_same(actual, expected):
    """Bit for bit."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.hasobject:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


def sources_of(path):
    container = open_container(path).as_stored()
    nodes = container.walk(container.find(""))
    return {node.name: node.open() for node in nodes if isinstance(node, TensorNode)}


def read_whole(source):
    return source.load(whole(source.shape))


def check_regions(source, expected, count=8):
    """All of it, and seeded boxes with steps."""
    assert_same(read_whole(source), expected)
    draw = random.Random(expected.size)
    for _ in range(count if expected.size and expected.ndim else 0):
        starts = [draw.randrange(length) for length in expected.shape]
        region = tuple(
            range(start, draw.randint(start + 1, length), draw.choice([1, 1, 2, 7, 300, 9000]))
            for start, length in zip(starts, expected.shape, strict=True)
        )
        assert_same(source.load(region), expected[to_slices(region)])


@contextmanager
def counting_reads():
    """Gives a list that gets the bytes of each batch of ranges that is read from a file."""
    batches, read_ranges = [], LocalFile.read_ranges

    def counted(file, ranges):
        ranges = list(ranges)
        batches.append(sum(len(buffer) for _, buffer in ranges))
        read_ranges(file, ranges)

    with mock.patch.object(LocalFile, "read_ranges", counted):
        yield batches


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class _Memory(ByteSource):
    label = identity = "memory"

    def __init__(self, data):
        self.data, self.size = data, len(data)

    def read_ranges(self, ranges):
        for offset, buffer in ranges:
            # Sizes are checked when a file is opened, so no later read may pass its end.
            assert 0 <= offset <= self.size - len(buffer)
            buffer[:] = self.data[offset : offset + len(buffer)]


def is_accepted(reader, data):
    """Whether the reader gives the attributes and the start of each tensor, or raises a TensorError."""
    context = ReadContext(ReadOptions(), RunCaches(1 << 28, None), Scratch(None), opener=None)
    try:
        container = reader.open_container(_Memory(bytes(data)), context)
        container.find("").attrs()
        for node in container.walk(container.find("")):
            if isinstance(node, TensorNode) and (source := node.open()).size:
                source.load(tuple(range(min(length, 40)) for length in source.shape))
    except TensorError:
        return False
    return True


def _mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at = draw.randrange(len(data))
        new = draw.choice([draw.randbytes(1), bytes([draw.randrange(32)]), b"\0", b"\xff" * 4, b"\xff" * 9])
        data[at : at + draw.choice([len(new)] * 6 + [0, 3])] = new
    return data


def fuzz(reader, path, rounds):
    """Seeded damage must never crash the reader, nor take it 2 s of CPU, nor 32 MiB."""
    data, draw, outcomes = Path(path).read_bytes(), random.Random(0), []
    assert is_accepted(reader, data)

    def run():
        for _ in range(rounds):
            signal.setitimer(signal.ITIMER_PROF, 2)
            outcomes.append(is_accepted(reader, _mutated(data, draw)))

    previous = signal.signal(signal.SIGPROF, lambda *_: pytest.fail(f"round {len(outcomes)} took too long"))
    try:
        assert peak_memory(run) < 32 << 20
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert np.unique(outcomes).tolist() == [False, True]
