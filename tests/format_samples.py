"""Arrays and damage that the tests of .npz, safetensors, Zarr and raw files share."""

import io
import random
from pathlib import Path

import numpy as np

from tensorcli.core.dtypes import EXTENSION_FLOATS, NUMBER_NAMES, named

PLAIN_NAMES = [name for name in NUMBER_NAMES if name not in EXTENSION_FLOATS]
PADDED = ("--padding", "1,2,0,1", "--valid", "0:2,1:3", "--scale", "0.5", "--zero-point", "3")
PADDED_LAYOUT = {
    "version": 1,
    "padding": [1, 2, 0, 1],
    "valid": [[0, 2], [1, 3]],
    "scale": 0.5,
    "zero_point": 3,
}


def noise(name, shape=(3, 5)):
    """Random bits, so that floats have NaNs with payloads."""
    dtype = np.dtype(name)
    count = int(np.prod(shape)) * dtype.itemsize
    bits = np.random.default_rng(count).integers(0, 2 if name == "bool" else 256, count, np.uint8)
    return bits.view(dtype).reshape(shape)


def every_kind():
    """Each of NumPy's numbers, and the shapes that are apt to go wrong."""
    return {name: noise(name) for name in PLAIN_NAMES} | {
        "scalar": np.array(2.5, np.float32),
        "empty": np.zeros((2, 0, 3), np.int16),
        "minus_zeros": np.full(4, -0.0),
        "deep/er/tensor": noise("int32", (2, 3, 7)),
    }


def every_pattern(name):
    dtype = named(name)
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def save_padded():
    """Saves padded.npy, which PADDED describes, and gives its real values."""
    stored = np.arange(28, dtype=np.int8).reshape(4, 7)
    np.save("padded.npy", stored)
    return (stored[1:3, 2:4] - 3) * 0.5


def assert_same(actual, expected):
    """To the bit, byte order aside."""
    actual, expected = (np.asarray(array) for array in (actual, expected))
    actual, expected = (
        a if a.dtype.isnative else a.astype(a.dtype.newbyteorder()) for a in (actual, expected)
    )
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def assert_all_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        assert_same(actual[name], array)


def fetch(cli, address, *options):
    """What tensorcli reads at an address."""
    return np.load(io.BytesIO(cli("copy", address, "-", *options).data))


def listing(cli, path, *options, code=0):
    return {tensor["name"]: tensor for tensor in cli.json("inspect", path, *options, code=code)["tensors"]}


def replace_bytes(path, old, new):
    data = Path(path).read_bytes()
    assert old in data
    Path(path).write_bytes(data.replace(old, new))


def mutations(data, count):
    """Copies of `data` with a byte or a few changed, dropped or added, or cut short."""
    rng = random.Random(len(data))
    for _ in range(count):
        at = rng.randrange(len(data))
        new = rng.choice(
            [bytes([rng.randrange(256)]), b"\xff" * 4, b"\0", *(b"%c" % c for c in b'0189-.,[{"')]
        )
        yield rng.choices(
            [
                data[:at] + new + data[at + len(new) :],
                data[:at] + new + data[at:],
                data[:at] + data[at + 1 :],
                data[:at],
            ],
            weights=[12, 2, 2, 1],
        )[0]
