"""Writing a `.npz` file. Records are placed here, so that workers can fill them; zipfile lists them."""

import copy
import os
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile, ZipInfo

import deflate

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Container, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import Region
from tensorcli.core.sink import Holds, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_lost_attrs, tensor_specs
from tensorcli.formats.chunking import wanted_compression
from tensorcli.formats.members import is_unicode, least_room, plain_bytes
from tensorcli.formats.npy_header import header_bytes, npy_refusal
from tensorcli.formats.npz.reader import NpzFile, NpzTensor
from tensorcli.storage.file_array import FileSlot, WritableArray, bytes_of, packed
from tensorcli.storage.local import WritableFile, allocate
from tensorcli.storage.transaction import Transaction
from tensorcli.storage.zip_members import StoredMember, crc_of

_DEFAULT_LEVEL = 6
_HAS_DESCRIPTOR = 0x08
_CRC_OFFSET = 14
# An empty block that is marked as the last.
_END_OF_STREAM = b"\x03\x00"


def _deflated(data: bytes | memoryview, level: int) -> bytes:
    """Deflate blocks that end on a byte and not the stream, so that any number can be joined."""
    compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
    return compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _encode(dtype: DType, level: int, region: Region, block: HostArray) -> tuple[HostArray, bytes]:
    plain = packed(block, dtype)
    return plain, _deflated(bytes_of(plain), level)


class _DeflateSlot(Slot):
    in_order = True

    def __init__(self, rank: int, dtype: DType, level: int, append: Callable[[memoryview, bytes], None]):
        super().__init__(Grain.of(rank), partial(_encode, dtype, level))
        self._append = append

    def store(self, payload: tuple[HostArray, bytes]) -> None:
        self._append(bytes_of(payload[0]), payload[1])


def _level(spec: TensorSpec) -> int | None:
    """How hard to deflate a member; None stores it."""
    codec, level = wanted_compression(spec)
    if codec == "none":
        return None
    if codec != "gzip" and spec.compression is not None:
        raise TensorError(f".npz has no {codec} compression", "Use --compression gzip or none.")
    return level if codec == "gzip" and level is not None and level <= 9 else _DEFAULT_LEVEL


def _local_header(info: ZipInfo) -> bytes:
    # Its length must not depend on the deflated size, which comes later and can be the larger.
    return info.FileHeader(zip64=info.file_size > ZIP64_LIMIT // 2)


class Writer(FileSink):
    def __init__(
        self, title: str, holds: Holds, transaction: Transaction, existing: Container | None
    ) -> None:
        super().__init__(title, holds, transaction, existing)
        assert existing is None or isinstance(existing, NpzFile)
        self._old = existing
        self._file: WritableFile
        self._directory: list[ZipInfo] = []
        # The directory's entry for each name to be written. One that replaces another has its place.
        self._new: dict[str, ZipInfo] = {}
        self._end = 0

    def refusal(self, spec: TensorSpec) -> str | None:
        if self.options.is_removing:
            return None
        if "\0" in spec.name or not is_unicode(spec.name) or len(spec.name.encode()) > 65_000:
            return "a zip member cannot have that name"
        return npy_refusal(spec)

    def begin(self, specs: Sequence[Spec]) -> None:
        tensors = tensor_specs(specs)
        if self.options.is_removing:
            self._keep_only(specs)
            return
        note_lost_attrs(specs, self.format)
        if any(spec.chunks for spec in tensors):
            note(".npz has no chunks, so --chunks does nothing")
        self._start_draft([spec.name for spec in tensors], least_room(tensors))

    def _keep_only(self, specs: Sequence[Spec]) -> None:
        """Keep only these members. Records are copied as they are, so unreadable ones such as pickles
        survive.
        """
        root = specs[0].origin
        assert root is not None and isinstance(root.container, NpzFile)
        self._old, kept = root.container, {spec.name for spec in specs}
        members = (node for name, node in self._old.tensors.items() if name not in kept)
        self._start_draft([], 0, {node.info.filename for node in members if isinstance(node, NpzTensor)})

    def _start_draft(self, names: Sequence[str], growth: int, removed: Collection[str] = ()) -> None:
        """Make the draft, with the records of every member that is neither replaced nor removed."""
        old = self._old
        if old and not old.is_one_archive:
            raise TensorError(
                f"{self.path} holds more than one archive, so it cannot be changed",
                "Copy it to a new file first.",
            )
        for name in names:
            member = old.tensors.get(name) if old else None
            self._new[name] = ZipInfo(
                member.info.filename if isinstance(member, NpzTensor) else f"{name}.npy"
            )
            self._new[name].external_attr = 0o644 << 16
        new = {info.filename: info for info in self._new.values()}
        infos = [info for info in (old.zip.infos if old else ()) if info.filename not in removed]
        kept: list[tuple[ZipInfo, int]] = []
        if old:
            kept = [
                (info, old.zip.record_ends[info.header_offset]) for info in infos if info.filename not in new
            ]
            if any(not 0 <= info.header_offset < end for info, end in kept):
                raise TensorError(f"{self.path} has a damaged zip directory", "Write to another file.")
        growth += sum(end - info.header_offset for info, end in kept)
        self._file = allocate(self.transaction.fresh(growth), 0, label=self.path)
        moved = {}
        for info, end in kept:
            assert old is not None
            moved[info] = copy.copy(info)
            moved[info].header_offset = self._end
            self._end = self._file.write_pieces(self._end, old.zip.source.pieces(info.header_offset, end))
        listed = [moved.get(info) or new[info.filename] for info in infos]
        self._directory = list(dict.fromkeys([*listed, *new.values()]))

    @contextmanager
    def _record(self, name: str, size: int) -> Iterator[ZipInfo]:
        """A member of `size` plain bytes. The caller writes from `_end` on, moves it, and sets the CRC."""
        info = self._new[name]
        info.header_offset, info.file_size, info.CRC = self._end, size, 0
        start = self._end = self._end + len(_local_header(info))
        yield info
        info.compress_size = self._end - start
        self._file.write_pieces(info.header_offset, [_local_header(info)])

    @contextmanager
    def _deflating(self, name: str, size: int) -> Iterator[Callable[[bytes | memoryview, bytes], None]]:
        """A deflated member, and the call that appends a piece, given plain and deflated."""

        def append(plain: bytes | memoryview, deflated: bytes) -> None:
            info.CRC = deflate.crc32(plain, info.CRC)
            self._end = self._file.write_pieces(self._end, [deflated])

        with self._record(name, size) as info:
            info.compress_type = ZIP_DEFLATED
            yield append
            append(b"", _END_OF_STREAM)

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot | None]:
        if self.options.is_removing:
            yield None
            return
        assert spec.shape is not None and spec.dtype is not None
        header, level = header_bytes(spec.shape, spec.dtype), _level(spec)
        size = len(header) + plain_bytes(spec)
        if level is not None:
            with self._deflating(spec.name, size) as append:
                append(header, _deflated(header, level))
                yield _DeflateSlot(len(spec.shape), spec.dtype, level, append)
            return
        with self._record(spec.name, size) as info:
            start, self._end = self._end, self._end + size
            os.truncate(self._file.path, self._end)
            offset = self._file.write_pieces(start, [header])
            yield FileSlot(WritableArray(self._file, offset, spec.shape, spec.dtype))
            info.CRC = crc_of(self._file.pieces(start, self._end))

    @contextmanager
    def modify(self, node: TensorNode, layout: Layout | None) -> Iterator[Slot]:
        assert isinstance(node, NpzTensor)
        old, content = node.array, node.content
        editing = self._patching(content) if isinstance(content, StoredMember) else self._redeflating(node)
        with editing as start:
            yield FileSlot(
                WritableArray(self._file, start + old.offset, old.shape, old.stored, old.grain.order)
            )

    @contextmanager
    def _patching(self, content: StoredMember) -> Iterator[int]:
        """Copy the archive, yield where a stored member starts in the copy, and then update its CRC."""
        assert self._old is not None
        # A new CRC over damaged data would hide the damage for good.
        content.verify()
        self._file = WritableFile(self.transaction.clone(), self.path)
        yield content.start
        info = copy.copy(content.info)
        info.CRC = content.actual_crc(self._file)
        offset = info.header_offset + _CRC_OFFSET
        if info.flag_bits & _HAS_DESCRIPTOR:
            offset = content.start + info.compress_size
            if b"".join(self._file.pieces(offset, offset + 4)) == b"PK\x07\x08":
                offset += 4
        self._file.write_pieces(offset, [info.CRC.to_bytes(4, "little")])
        self._directory = [info if other is content.info else other for other in self._old.zip.infos]
        self._end = self._old.zip.directory_start

    @contextmanager
    def _redeflating(self, member: NpzTensor) -> Iterator[int]:
        """Where a deflated member lies inflated: in the draft, beyond what deflating it again can reach."""
        size = member.info.file_size
        self._start_draft([member.name], size + member.info.compress_size)
        start = self._end + size + size // 256 + (1 << 17)
        self._file.write_pieces(start, member.content.pieces(0, size))
        yield start
        with self._deflating(member.name, size) as append:
            for piece in self._file.pieces(start, start + size):
                append(piece, _deflated(piece, _DEFAULT_LEVEL))

    def commit(self) -> None:
        with self._file.opened(os.O_RDWR) as descriptor, open(descriptor, "r+b", closefd=False) as stream:
            stream.seek(self._end)
            with ZipFile(stream, "w") as archive:
                archive.filelist = self._directory
                archive.comment = self._old.zip.comment if self._old else b""
            stream.truncate()
        super().commit()
