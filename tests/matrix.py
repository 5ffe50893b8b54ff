"""Seeded arrays in every storage, with the index that NumPy and tensorcli both apply."""

import itertools
import json
import zlib

import h5py
import ml_dtypes
import numpy as np

SHAPES = [(), (0,), (3, 0, 2), (1,), (150,), (5, 7), (2, 90), (90, 2), (4, 5, 6), (3, 1, 4, 5)]
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
]
NARROW = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
STORAGES = ["c", "fortran", "big-endian", "contiguous", "chunked", "filtered", "partly-written", "user-block"]


def seeded(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def values(random, shape, dtype, *, specials=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.6)
    if dtype.kind in "iu":
        return np.asarray(random.integers(-9 * (dtype.kind == "i"), 10, shape)).astype(dtype)
    array = np.array(random.normal(0, 3, shape).round(1))
    if specials:
        odd = random.random(shape) < 0.25
        array[odd] = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], odd.sum())
    return np.asarray(array + 1j * random.normal(0, 3, shape) if dtype.kind == "c" else array).astype(dtype)


def store(array, storage, stem="x"):
    """Saves the array; gives its address, and what the file now holds."""
    if storage in ("c", "fortran", "big-endian"):
        saved = array.astype(array.dtype.newbyteorder(">")) if storage == "big-endian" else array
        np.save(f"{stem}.npy", np.array(saved, order="F" if storage == "fortran" else "C"))
        return f"{stem}.npy", array
    options = {}
    if array.size and array.ndim and storage in ("chunked", "filtered", "partly-written"):
        options["chunks"] = tuple(min(n, size) for n, size in zip(array.shape, itertools.cycle((3, 4))))
        if storage == "filtered":
            options.update(compression="gzip", shuffle=True, fletcher32=True)
    with h5py.File(f"{stem}.h5", "w", userblock_size=512 * (storage == "user-block")) as file:
        if storage == "partly-written" and options:
            dataset = file.create_dataset(
                "t", array.shape, array.dtype, fillvalue=array.dtype.type(1), **options
            )
            dataset[:2] = array[:2]
        else:
            dataset = file.create_dataset("t", data=array, **options)
        return f"{stem}.h5:t", dataset[...]


def random_index(random, shape):
    """An index as text, and as NumPy takes it."""
    items = []
    for length in shape:
        if random.random() < 0.1:
            items.append(None)
        if length and random.random() < 0.2:
            items.append(int(random.integers(-length, length)))
            continue
        start, stop = (
            int(random.integers(-length - 1, length + 2)) if random.random() < 0.25 else None for _ in "ab"
        )
        items.append(slice(start, stop, int(random.choice([1, 1, 1, 2, 3, -1, -2]))))
    texts = [
        f"{i.start}:{i.stop}:{i.step}".replace("None", "") if isinstance(i, slice) else str(i) for i in items
    ]
    return f"[{', '.join([*texts, '...'])}]", (*items, ...)


def cases(key, storage, dtypes=DTYPES, *, specials=False):
    """For each shape, a stored tensor whole and through an index: (address, NumPy's array, generator)."""
    random = seeded(key, storage)
    for shape in SHAPES:
        for indexed in (False, True):
            array = values(random, shape, random.choice(dtypes), specials=specials)
            address, array = store(array, storage)
            text, index = random_index(random, shape) if indexed else ("", ...)
            yield address + text, array[index], random


def result(cli, *arguments):
    """The array that a command writes."""
    cli(*arguments, "-o", "result.npy", "--force")
    return np.load("result.npy")


def assert_same_bits(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    np.testing.assert_array_equal(actual, expected)
    assert actual.astype(expected.dtype).tobytes() == expected.tobytes()


def assert_close(actual, expected, rtol=1e-11):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(actual, expected)


def save_h5(path, **tensors):
    with h5py.File(path, "w", track_order=True) as file:
        for name, array in tensors.items():
            file[name.replace("__", "/")] = array


def load_h5(path, name):
    with h5py.File(path) as file:
        return file[name][...]


def set_attrs(path, name, **attrs):
    with h5py.File(path, "a") as file:
        file[name].attrs.update(attrs)


def set_layout(path, name, **layout):
    set_attrs(path, name, **{"tensorcli.layout": json.dumps({"version": 1, **layout})})


def stored_layout(path, name):
    with h5py.File(path) as file:
        return json.loads(file[name].attrs.get("tensorcli.layout", "null"))
