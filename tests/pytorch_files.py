"""Making PyTorch files without torch. `save(path, value)` is `torch.save`, with NumPy arrays for tensors."""

import io
import json
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import ClassVar

import numpy as np

STORAGES = {
    "float64": "Double",
    "float32": "Float",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "int64": "Long",
    "int32": "Int",
    "int16": "Short",
    "int8": "Char",
    "uint8": "Byte",
    "bool": "Bool",
    "complex128": "ComplexDouble",
    "complex64": "ComplexFloat",
}


class Name:
    """A class or a function, such as "os.system", which need not exist here."""

    def __init__(self, name):
        self.name = name


class Call:
    """The result of calling `name`, which is then given `state`."""

    def __init__(self, name, *args, state=None):
        self.name, self.args, self.state = name, args, state


class Storage:
    """The values of an array in C order. `kind` is as in `torch.FloatStorage`."""

    def __init__(self, values, kind=None):
        self.values = np.ascontiguousarray(values).reshape(-1)
        self.kind = kind or STORAGES.get(self.values.dtype.name)

    def data(self, is_big_endian):
        size = self.values.itemsize // (2 if self.values.dtype.kind == "c" else 1)
        return self.values.view(f"u{size}").astype(f"{'>' if is_big_endian else '<'}u{size}").tobytes()

    @property
    def count(self):
        return self.values.size if self.kind else self.values.nbytes


class NumPy:
    """An array that stays NumPy's."""

    def __init__(self, array):
        self.array = array


def view(storage, offset, shape, strides, **bits):
    common = (storage, offset, tuple(shape), tuple(strides), False, OrderedDict())
    dtype = [] if storage.kind else [Name(f"torch.{storage.values.dtype.name}")]
    return Call(f"torch._utils._rebuild_tensor_v{2 + len(dtype)}", *common, *dtype, *[bits] * bool(bits))


def dense_strides(shape):
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def tensor(array, **bits):
    return view(Storage(array), 0, array.shape, dense_strides(array.shape), **bits)


def module(parameters=(), buffers=(), modules=(), **fields):
    parts = {"_parameters": dict(parameters), "_buffers": dict(buffers), "_modules": dict(modules)}
    return Call("models.Net", state={"training": True, **parts, **fields})


class _Pickler(pickle._Pickler):
    dispatch: ClassVar = dict(pickle._Pickler.dispatch)

    def __init__(self, file, protocol, is_legacy):
        super().__init__(file, protocol)
        self.storages, self.is_legacy = {}, is_legacy

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.storages.setdefault(value, str(len(self.storages)))
        kind = Name(f"torch.{value.kind}Storage" if value.kind else "torch.storage.UntypedStorage")
        return ("storage", kind, key, "cpu", value.count, *[None] * self.is_legacy)

    def save_name(self, value):
        self.write(pickle.GLOBAL + "\n".join([*value.name.rsplit(".", 1), ""]).encode())

    def save_call(self, call):
        self.save_name(call)
        self.save(call.args)
        self.write(pickle.REDUCE)
        self.memoize(call)
        if call.state is not None:
            self.save(call.state)
            self.write(pickle.BUILD)

    def save_array(self, array):
        self.save(tensor(array))

    def save_numpy(self, value):
        self.save_reduce(*value.array.__reduce_ex__(self.proto))

    dispatch.update({Name: save_name, Call: save_call, np.ndarray: save_array, NumPy: save_numpy})


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data, compression)


def members_of(value, *, protocol=2, big_endian=False, name="data"):
    pickler = _Pickler(pickled := io.BytesIO(), protocol, is_legacy=False)
    pickler.dump(value)
    storages = {f"{name}/{key}": storage.data(big_endian) for storage, key in pickler.storages.items()}
    order = "big" if big_endian else "little"
    return {f"{name}.pkl": pickled.getvalue(), "byteorder": order, **storages, "version": "3\n"}


def save(path, value, *, legacy=False, protocol=2, big_endian=False, compression=zipfile.ZIP_STORED):
    if not legacy:
        write_zip(path, members_of(value, protocol=protocol, big_endian=big_endian), compression)
        return
    with open(path, "wb") as file:
        for part in (0x1950A86A20F9469CFC6C, 1001, {"protocol_version": 1001, "little_endian": True}):
            pickle.dump(part, file, protocol)
        pickler = _Pickler(file, protocol, is_legacy=True)
        pickler.dump(value)
        by_key = dict(sorted((key, storage) for storage, key in pickler.storages.items()))
        pickle.dump(list(by_key), file, protocol)
        for storage in by_key.values():
            file.write(storage.count.to_bytes(8, "little") + storage.data(is_big_endian=False))


def save_sharded(folder, *shards):
    """Each shard is a dict of arrays. Gives the path of the index."""
    Path(folder).mkdir(exist_ok=True)
    homes = {}
    for number, shard in enumerate(shards, 1):
        filename = f"pytorch_model-{number:05}-of-{len(shards):05}.bin"
        save(Path(folder, filename), shard)
        homes |= dict.fromkeys(shard, filename)
    index = Path(folder, "pytorch_model.bin.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": homes}))
    return index
