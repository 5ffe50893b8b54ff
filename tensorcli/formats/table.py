"""The formats, one entry each. Recognition, help, completion and messages all follow from this table."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcli.core.nodes import Container
from tensorcli.core.sink import Holds, Sink
from tensorcli.core.urls import plain_path
from tensorcli.formats import signatures
from tensorcli.formats.base import FileSink, ReadContext, WriteOptions
from tensorcli.formats.signatures import Signature, starts_with
from tensorcli.storage.source import ByteSource, Folder

if TYPE_CHECKING:
    from tensorcli.storage.transaction import Transaction


class Format(NamedTuple):
    """One format. Its modules are only named, since h5py and zarr are slow to load or optional."""

    # What help and messages call it.
    title: str
    # The suffixes that choose it for a destination, in lower case.
    suffixes: tuple[str, ...]
    # Recognises a file by its content. Entries are asked in the order of the table.
    signature: Signature | None
    # The module of this package that has `open_container(source, context)`. None if it is only written.
    reader: str | None
    # The module that has its `Writer`, a FileSink. None if the format is only read.
    writer: str | None = None
    holds: Holds = Holds()
    # Suffixes that its files have too, but that are never given to a new one.
    other_suffixes: tuple[str, ...] = ()
    # Whether it is a Folder, not a ByteSource.
    is_folder: bool = False
    # Whether a file with one of its suffixes, and no signature at all, goes to its reader.
    trusts_suffix: bool = False
    # A weak test that other bytes can pass by chance. It is the last resort, and never used on a .bin or
    # .raw.
    resemblance: Signature | None = None
    # Whether it is several files side by side, so that a destination's folder is made if it is new.
    makes_folder: bool = False

    def open(self, source: ByteSource | Folder, context: ReadContext) -> Container:
        assert self.reader is not None
        container: Container = _module(self.reader).open_container(source, context)
        return container

    def sink(self, transaction: "Transaction", existing: Container | None, options: WriteOptions) -> Sink:
        assert self.writer is not None
        sink: FileSink = _module(self.writer).Writer(self.title, self.holds, transaction, existing)
        sink.options = options
        return sink


@cache
def _module(name: str) -> Any:
    return import_module(f"tensorcli.formats.{name}")


NPY = Format(".npy", (".npy",), starts_with(signatures.NPY_MAGIC), reader="npy", writer="npy")
RAW = Format("raw data", (".bin", ".raw"), None, reader="raw", writer="raw")
NPZ = Format(
    ".npz",
    (".npz",),
    starts_with(*signatures.ZIP_MAGICS),
    reader="npz.reader",
    writer="npz.writer",
    holds=Holds(names=True),
)
ZARR = Format(
    "Zarr",
    (".zarr",),
    None,
    reader="zarr.reader",
    writer="zarr.writer",
    holds=Holds(names=True, layouts=True, axes=True),
    is_folder=True,
)
HDF5 = Format(
    "HDF5",
    (".h5", ".hdf5"),
    signatures.is_hdf5,
    reader="hdf5.read.container",
    writer="hdf5.write.writer",
    holds=Holds(names=True, layouts=True, links=True, axes=True),
    other_suffixes=(".hdf", ".he5", ".h5ad", ".mat"),
)
# Its files are HDF5, and are recognised as that.
NETCDF = Format(
    "netCDF-4", (".nc", ".nc4"), None, HDF5.reader, HDF5.writer, Holds(names=True, layouts=True, axes=True)
)
CLASSIC_NETCDF = Format(
    "classic netCDF",
    (".cdf",),
    starts_with(b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    reader="netcdf.reader",
    holds=Holds(names=True),
    other_suffixes=(".nc",),
)
TEXT = Format(
    "text",
    (".csv", ".tsv", ".txt"),
    None,
    reader="text.reader",
    writer="text.writer",
    trusts_suffix=True,
    resemblance=signatures.resembles_text,
)
HEX = Format("Verilog hex", (".hex", ".mem"), None, "verilog_hex", "verilog_hex", trusts_suffix=True)
FOLDER = Format(
    "a folder",
    ("/",),
    None,
    reader="folder.reader",
    writer="folder.writer",
    holds=Holds(names=True),
    is_folder=True,
    makes_folder=True,
)

FORMATS = (
    NPY,
    Format(
        "PyTorch",
        (".pt", ".pth", ".ckpt", ".bin.index.json"),
        signatures.is_pytorch,
        reader="pytorch.reader",
        holds=Holds(names=True, parts=True),
        trusts_suffix=True,
    ),
    Format("zipped Zarr", (".zarr.zip",), signatures.is_zipped_store, "zarr.zipped", holds=Holds(names=True)),
    Format("Keras", (".keras",), signatures.is_keras, reader="keras", holds=Holds(names=True)),
    NPZ,
    Format(
        "safetensors",
        (".safetensors",),
        signatures.is_safetensors,
        reader="safetensors.reader",
        writer="safetensors.writer",
        holds=Holds(names=True, layouts=True, only_text=True, parts=True),
        trusts_suffix=True,
    ),
    Format(
        "sharded safetensors",
        (".safetensors.index.json",),
        signatures.is_shard_index,
        reader="safetensors.reader",
        writer="safetensors.sharded",
        holds=Holds(names=True, layouts=True, parts=True),
        makes_folder=True,
    ),
    HDF5,
    NETCDF,
    ZARR,
    Format(
        "GGUF",
        (".gguf",),
        signatures.is_gguf,
        reader="gguf.reader",
        holds=Holds(names=True),
        trusts_suffix=True,
    ),
    Format(
        "ONNX",
        (".onnx", ".pb"),
        None,
        reader="onnx.reader",
        holds=Holds(names=True),
        trusts_suffix=True,
        resemblance=signatures.resembles_onnx,
    ),
    CLASSIC_NETCDF,
    Format(
        "MATLAB",
        (".mat",),
        signatures.is_matlab,
        reader="matlab.reader",
        holds=Holds(names=True),
        resemblance=signatures.resembles_matlab4,
    ),
    TEXT,
    HEX,
    Format("C header", (".h",), None, reader=None, writer="c_header", holds=Holds(names=True)),
    Format("PNG", (".png",), None, reader=None, writer="png", holds=Holds(pictures=True)),
    RAW,
    FOLDER,
)


def known_suffixes() -> tuple[str, ...]:
    return tuple(suffix for each in FORMATS for suffix in each.suffixes + each.other_suffixes)


def by_suffix(path: str) -> Format | None:
    """The format that a path's suffix names. A trailing slash counts only if there is no other suffix."""
    name = plain_path(path).rstrip("/").lower()
    named = next((each for each in FORMATS if name.endswith(each.suffixes)), None)
    return FOLDER if named is None and path.endswith("/") and not name.endswith(known_suffixes()) else named


def stem_of(filename: str) -> str:
    """A name without its suffix. A format's suffix may have several dots."""
    lengths = [len(suffix) for suffix in known_suffixes() if filename.lower().endswith(suffix)]
    return (filename[: -max(lengths)] if lengths else os.path.splitext(filename)[0]) or filename


def one_of(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def writable_suffixes(needs: Callable[[Holds], bool] = lambda holds: True) -> str:
    """For messages: a suffix of each format that can be written, and holds what is needed."""
    writable = [each for each in FORMATS if each.writer and needs(each.holds)]
    return one_of([each.suffixes[0] + (" (a folder)" if each is FOLDER else "") for each in writable])
