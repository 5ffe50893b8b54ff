"""The two kinds of file, each as its pickles and the storages that those refer to.

A zip has `data.pkl`, and a member for each storage. A legacy file is five pickles and then the storages,
each behind its length.
"""

from functools import partial
from typing import Any, NamedTuple
from zipfile import ZipInfo

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.formats.members import unread_rest
from tensorcli.formats.pytorch.pickles import Global, damaged, read_pickles
from tensorcli.formats.pytorch.sources import LazySource
from tensorcli.formats.signatures import ZIP_MAGICS, is_legacy_pytorch
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteSource, SubSource, has_more
from tensorcli.storage.zip_archive import ZipArchive, method_name, zip_archives
from tensorcli.storage.zip_members import StoredMember

_LENGTH_BYTES = 8
# The type and the size of the elements of each `torch.NAMEStorage`.
_ELEMENTS = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Untyped": ("uint8", 1),
    "Bool": ("bool", 1),
    "ComplexDouble": ("complex128", 16),
    "ComplexFloat": ("complex64", 8),
    "ComplexHalf": ("complex32", 4),
    "QInt32": ("qint32", 4),
    "QInt8": ("qint8", 1),
    "QUInt8": ("quint8", 1),
    "QUInt4x2": ("quint4x2", 1),
    "QUInt2x4": ("quint2x4", 1),
}


class Buffer:
    """What torch calls a storage: the bytes that any number of tensors are views of."""

    # Set once the whole pickle has been read.
    data: ByteSource
    is_big_endian = False
    compression: str | None = None

    def __init__(self, key: str, element: str, itemsize: int, count: int, first: int = 0) -> None:
        self.key, self.element, self.itemsize = key, element, itemsize
        self.count, self.size = count, count * itemsize
        # In old files a storage can be a part of another, from this element on.
        self.first = first


class Saved(NamedTuple):
    value: Any
    # The tensors that the code of a TorchScript archive refers to.
    constants: Any
    pickle_bytes: int


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


class _Buffers:
    """Collects the storages that a pickle's persistent ids name."""

    def __init__(self) -> None:
        self.all: list[Buffer] = []
        self.whole: dict[str, Buffer] = {}

    def __call__(self, persistent_id: Any) -> Any:
        match persistent_id:
            case ("module", module_class, *_):
                return module_class
            case ("storage", Global(name), str(key), _, count, *view) if is_count(count):
                kind = name.rpartition(".")[2].removesuffix("Storage").lstrip("_")
                if kind not in _ELEMENTS:
                    raise TensorError(f"it has a {name}, which is no storage that tensorcli knows")
                buffer = Buffer(key, *_ELEMENTS[kind], count)
                if self.whole.setdefault(key, buffer).size != buffer.size:
                    raise damaged(f"its pickle gives the storage {key!r} two sizes")
                self.all.append(self._part(buffer, view))
                return self.all[-1]
        raise damaged("its pickle refers to something outside it that is no storage")

    @staticmethod
    def _part(buffer: Buffer, view: list[Any]) -> Buffer:
        match view:
            case [] | [None]:
                return buffer
            case [(_, first, count)] if is_count(first) and is_count(count) and first + count <= buffer.count:
                return Buffer(buffer.key, buffer.element, buffer.itemsize, count, first)
        raise damaged(f"a view of the storage {buffer.key!r} lies outside it")


class _Zip:
    def __init__(self, archive: ZipArchive) -> None:
        self._archive = archive
        pickles = [each.filename for each in self._archive.infos if f"/{each.filename}".endswith("/data.pkl")]
        if not pickles:
            raise TensorError("it is a zip with no data.pkl, so torch.save did not write it", "Unpack it.")
        folder, *others = sorted((name.removesuffix("data.pkl") for name in pickles), key=len)
        if not all(other.startswith(folder) for other in others):
            raise TensorError("it is a zip of several PyTorch files", "Unpack it, and zip each on its own.")
        self._infos = {
            each.filename.removeprefix(folder): each
            for each in self._archive.infos
            if each.filename.startswith(folder)
        }
        order = (
            self._member(self._infos["byteorder"]).read(0, 16) if "byteorder" in self._infos else b"little"
        )
        if order not in (b"little", b"big"):
            raise damaged(f"its byte order is {order!r}")
        self._is_big_endian = order == b"big"

    def _member(self, info: ZipInfo) -> ByteSource:
        member = self._archive.member(info, self._archive.source.label)
        if isinstance(member, StoredMember) and not info.CRC:
            # torch can be told to compute no checksums, and then writes zeros.
            return SubSource(member.archive, member.start, member.size)
        return member

    def _unpickled(self, name: str) -> Any:
        buffers = _Buffers()
        (value,), _ = read_pickles(self._member(self._infos[f"{name}.pkl"]), 1, buffers)
        members = {key: self._data(f"{name}/{key}", buffer) for key, buffer in buffers.whole.items()}
        for buffer in buffers.all:
            buffer.data, buffer.compression = members[buffer.key]
            buffer.is_big_endian = self._is_big_endian
        return value

    def _data(self, name: str, buffer: Buffer) -> tuple[ByteSource, str | None]:
        if (info := self._infos.get(name)) is None:
            raise damaged(f"the storage {name!r} is missing from the zip")
        if info.file_size // buffer.itemsize != buffer.count:
            raise damaged(f"the storage {name!r} has {info.file_size} bytes, and should have {buffer.size}")
        within = None if method_name(info) else self._archive.record(info)
        data = LazySource(self._archive.source, name, info.file_size, partial(self._member, info), within)
        return data, method_name(info)

    def saved(self) -> Saved:
        constants = self._unpickled("constants") if "constants.pkl" in self._infos else ()
        return Saved(self._unpickled("data"), constants, self._infos["data.pkl"].file_size)


def _behind_length(source: ByteSource, offset: int, buffer: Buffer) -> ByteSource:
    count = int.from_bytes(source.read(offset, _LENGTH_BYTES), "little")
    if count != buffer.count:
        raise damaged(f"the storage at byte {offset} has {count} elements, and should have {buffer.count}")
    return SubSource(source, offset + _LENGTH_BYTES, buffer.size)


def _legacy(source: ByteSource) -> tuple[Saved, int]:
    """Read a legacy file, and say where it ends. Its storages are always little-endian."""
    buffers = _Buffers()
    (_magic, _version, _machine, value, keys), offset = read_pickles(source, 5, buffers)
    pickle_bytes = offset
    if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
        raise damaged("it has no list of its storages")
    if sorted(keys) != sorted(buffers.whole):
        raise damaged("the storages that it lists are not those that its tensors use")
    data = {}
    for key in keys:
        buffer = buffers.whole[key]
        record = range(offset, offset + _LENGTH_BYTES + buffer.size)
        data[key] = LazySource(
            source, key, buffer.size, partial(_behind_length, source, offset, buffer), record
        )
        offset = record.stop
    if offset > source.size:
        raise source.truncated(source.size, offset)
    for buffer in buffers.all:
        buffer.data = data[buffer.key]
    return Saved(value, (), pickle_bytes), offset


def _first_saved(source: ByteSource, caches: RunCaches) -> tuple[list[Saved], int]:
    """One legacy file or a run of zips, and where that ends."""
    head = source.read(0, 512)
    if head.startswith(ZIP_MAGICS):
        archives = zip_archives(source, caches)
        return [_Zip(archive).saved() for archive in archives], archives[-1].end
    if is_legacy_pytorch(head):
        saved, end = _legacy(source)
        return [saved], end
    if head[257:262] == b"ustar":
        raise TensorError(
            "it is a tar archive", "Unpack it; if PyTorch 0.1 wrote it, save it with a later one."
        )
    if head.startswith(b"\x80") and len(head) > 32:
        raise TensorError(
            "it is a Python pickle that torch.save did not write",
            "If you trust it, load it in Python and save it with torch.save.",
        )
    raise TensorError(
        "it does not start as the files of torch.save do",
        "Check that it is whole; for bytes with no header, give --raw-dtype and --raw-shape.",
    )


def read_all_saved(source: ByteSource, caches: RunCaches) -> tuple[list[Saved], TensorError | None]:
    """What each call of `torch.save` on one open file wrote, and why any bytes after that cannot be read."""
    found, end = _first_saved(source, caches)
    while has_more(source, end):
        interrupts.checkpoint()
        try:
            more, size = _first_saved(SubSource(source, end, source.size - end), caches)
        except TensorError as error:
            return found, unread_rest(source.size - end, len(found), error.cause)
        found += more
        end += size
    return found, None


def read_saved(source: ByteSource, caches: RunCaches) -> Saved:
    """Read a shard of a checkpoint, which must hold exactly one saved object."""
    (first, *others), error = read_all_saved(source, caches)
    if others or error:
        raise damaged("it has more in it than one torch.save wrote")
    return first
