"""The common filters, run here so that threads need not queue for h5py's lock."""

from functools import cache
from importlib.util import find_spec

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import DAMAGE_HINT
from tensorcli.formats.hdf5.types.filters import FLETCHER32, GZIP, SHUFFLE, ZSTD, Filter, Pipeline

_PACKAGES = {GZIP: "deflate", ZSTD: "zstandard"}
_CHECKSUM_BYTES = 4


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def supports(pipeline: Pipeline) -> bool:
    packages = [_PACKAGES.get(step.code) for step in pipeline if step.compresses]
    # Under a second compressor, the size that the first must give is unknown.
    return (
        len(packages) <= 1
        and all(package and _is_installed(package) for package in packages)
        and all(step.values and step.values[0] for step in pipeline if step.code == SHUFFLE)
    )


def _shuffle(data: HostArray, width: int) -> HostArray:
    end = len(data) // width * width
    out = np.empty_like(data)
    out[:end].reshape(width, -1)[...] = data[:end].reshape(-1, width).T
    out[end:] = data[end:]
    return out


def _unshuffle(data: HostArray, width: int, out: HostArray | None) -> HostArray:
    end = len(data) // width * width
    out = np.empty_like(data) if out is None else out
    planes = data[:end].reshape(width, -1)
    if width in (2, 4):
        # Shifts are vectorized, and strided copies of bytes are not.
        words = out[:end].view(f"<u{width}")
        words[...] = planes[-1]
        for plane in planes[-2::-1]:
            words <<= 8
            words |= plane
    elif width <= 16:
        for place, plane in enumerate(planes):
            out[place:end:width] = plane
    else:
        out[:end].reshape(-1, width)[...] = planes.T
    out[end:] = data[end:]
    return out


def _fletcher32(data: HostArray) -> HostArray:
    # Zeros in front change neither sum, and make a table whose rows and columns give the weighted one.
    columns, count = 1024, (len(data) + 1) // 2
    padded = np.zeros(-(-count // columns) * columns, ">u2")
    padded[len(padded) - count :].view(np.uint8)[: len(data)] = data
    table = padded.reshape(-1, columns)
    by_row, by_column = (table.sum(axis, np.int64) for axis in (1, 0))
    plain = int(by_row.sum())
    weighted = columns * int(by_row % 65535 @ np.arange(len(table))[::-1])
    weighted += int(by_column % 65535 @ np.arange(columns, 0, -1))
    sums = [(total - 1) % 65535 + 1 if plain else 0 for total in (plain, weighted)]
    return np.array(sums, "<u2").view(np.uint8)


def _checked(data: HostArray) -> HostArray:
    body, stored = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:].tobytes()
    computed = _fletcher32(body)
    # Before 1.6.3, HDF5 swapped the bytes of each half.
    if stored not in (computed.tobytes(), computed.view("<u2").byteswap().tobytes()):
        raise TensorError("fails its fletcher32 checksum", DAMAGE_HINT)
    return body


def _compress(data: HostArray, step: Filter) -> HostArray:
    if step.code == GZIP:
        import deflate

        return np.frombuffer(deflate.zlib_compress(data, 4 if step.level is None else step.level), np.uint8)
    import zstandard

    return np.frombuffer(zstandard.compress(data.data, min(22, step.level or 3)), np.uint8)


def _decompress(data: HostArray, step: Filter, size: int) -> HostArray:
    failure = TensorError(f"will not decompress with {step.name}", DAMAGE_HINT)
    if step.code == GZIP:
        import deflate

        try:
            return np.frombuffer(deflate.zlib_decompress(data, size), np.uint8)
        except (deflate.DeflateError, ValueError) as error:
            raise failure from error
    import zstandard

    try:
        # Read as a stream, so that a damaged header cannot say how much to allocate.
        return np.frombuffer(zstandard.ZstdDecompressor().stream_reader(data.data).read(size + 1), np.uint8)
    except zstandard.ZstdError as error:
        raise failure from error


def encode(data: HostArray, pipeline: Pipeline) -> bytes:
    """The stored form of a chunk's bytes."""
    for step in pipeline:
        if step.code == SHUFFLE:
            data = _shuffle(data, step.values[0])
        elif step.code == FLETCHER32:
            data = np.concatenate([data, _fletcher32(data)])
        else:
            data = _compress(data, step)
    return data.tobytes()


def decode(data: HostArray, pipeline: Pipeline, skipped: int, size: int, out: HostArray | None) -> HostArray:
    """A chunk's `size` bytes, in `out` where that saves a copy. `skipped` is the chunk's filter mask."""
    steps = [step for place, step in enumerate(pipeline) if not skipped >> place & 1]
    while steps:
        step = steps.pop()
        if step.code == SHUFFLE:
            data = _unshuffle(data, step.values[0], out if not steps and len(data) == size else None)
        elif step.code == FLETCHER32:
            data = _checked(data)
        else:
            checksums = sum(earlier.code == FLETCHER32 for earlier in steps)
            data = _decompress(data, step, size + _CHECKSUM_BYTES * checksums)
    if len(data) != size:
        raise TensorError(f"holds {len(data)} bytes, not {size}", DAMAGE_HINT)
    return data
