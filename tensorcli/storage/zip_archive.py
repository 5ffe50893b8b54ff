"""A zip file as byte sources, one for each member, which can be read by range."""

import struct
from collections.abc import Iterable
from functools import cached_property
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteSource, SubSource, has_more
from tensorcli.storage.zip_members import DeflatedMember, StoredMember, ZipMember, damaged_member

_LOCAL_HEADER = struct.Struct("<4s22xHH")
# A local header, and the least that zipfile reads after it.
_START_BYTES = 5 << 10
_ENCRYPTED = 0x41
_METHODS = {ZIP_STORED: None, ZIP_DEFLATED: "gzip", 9: "deflate64", 12: "bzip2", 14: "lzma", 93: "zstd"}
_MAX_DEFLATE_RATIO = 1032
# The record that ends a zip, but for a comment that follows it.
_END_MAGIC, _END_BYTES = b"PK\x05\x06", 22
_LONGEST_COMMENT = 1 << 16


def method_name(info: ZipInfo) -> str | None:
    """How a member is compressed, as `--compression` spells it."""
    return _METHODS.get(info.compress_type, f"zip method {info.compress_type}")


class ZipArchive:
    """The last zip in a source, which is the one that other programs see. Open one by the functions below."""

    def __init__(self, source: ByteSource, caches: RunCaches) -> None:
        self.source, self._caches = source, caches
        try:
            directory = ZipFile(source.stream())
        except (BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
            raise TensorError(
                f"it is truncated or damaged: the zip directory that should end its {source.size} "
                f"bytes cannot be read ({error})",
                "Copy or write it again.",
            ) from error
        self.infos = directory.infolist()
        self.comment = directory.comment
        self.directory_start = directory.start_dir
        starts = sorted({info.header_offset for info in self.infos})
        # A record is a member's local header, its data, and whatever follows them.
        self.record_ends = {
            start: min(end, self.directory_start)
            for start, end in zip(starts, [*starts[1:], self.directory_start], strict=False)
        }

    @property
    def start(self) -> int:
        return max(0, min(self.record_ends, default=self.directory_start))

    @cached_property
    def end(self) -> int:
        length, size = _END_BYTES + len(self.comment), self.source.size
        if self.source.read(max(0, size - length), len(_END_MAGIC)) == _END_MAGIC:
            return size
        offset = max(0, size - _END_BYTES - _LONGEST_COMMENT)
        return offset + self.source.read(offset, size - offset).rfind(_END_MAGIC) + length

    def member(self, info: ZipInfo, label: str) -> ZipMember:
        if info.flag_bits & _ENCRYPTED:
            raise TensorError("the member is encrypted", "Unpack it with unzip.")
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise TensorError(
                f"the member is compressed with {method_name(info)}, not stored or deflated",
                "Unpack it with unzip.",
            )
        start = self._data_start(info)
        room = self.record_ends[info.header_offset] - start
        if info.compress_size > room:
            raise damaged_member(
                f"it claims {info.compress_size} bytes, and the archive has {max(0, room)} for it"
            )
        stored = info.compress_type == ZIP_STORED
        if info.file_size > info.compress_size * (1 if stored else _MAX_DEFLATE_RATIO):
            raise damaged_member(
                f"its {info.compress_size} bytes cannot hold the {info.file_size} that it claims"
            )
        if stored:
            return StoredMember(self.source, info, start, label)
        return DeflatedMember(self.source, info, start, label, self._caches)

    def record(self, info: ZipInfo) -> range:
        return range(info.header_offset, self.record_ends[info.header_offset])

    def prefetch_starts(self, infos: Iterable[ZipInfo]) -> None:
        """A hint that these members are about to be opened, and their first bytes read."""
        self.source.prefetch(self.record(info)[: _START_BYTES + len(info.filename)] for info in infos)

    def _data_start(self, info: ZipInfo) -> int:
        offset = info.header_offset
        if 0 <= offset <= self.directory_start - _LOCAL_HEADER.size:
            stream = self.source.stream(offset)
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
            name = stream.read(name_size)
            spellings = (name.decode("utf-8", "replace"), name.decode("cp437"))
            if magic == b"PK\x03\x04" and info.orig_filename in spellings:
                return int(offset + _LOCAL_HEADER.size + name_size + extra_size)
        raise damaged_member(f"it is not at byte {offset}, where the archive's directory has it")


def zip_archives(source: ByteSource, caches: RunCaches) -> list[ZipArchive]:
    """All the zips in a source, in order, as saving several times to one open file leaves them."""
    found = [ZipArchive(source, caches)]
    while start := found[-1].start:
        interrupts.checkpoint()
        try:
            earlier = ZipArchive(SubSource(source, 0, start), caches)
        except TensorError:
            earlier = None
        if earlier is None or earlier.start >= start or has_more(earlier.source, earlier.end):
            raise TensorError(
                f"it is damaged, or is more than a zip: its directory leaves out the first {start} bytes",
                "Copy or write it again, each thing to a file of its own.",
            )
        found.append(earlier)
    return found[::-1]


def only_archive(source: ByteSource, caches: RunCaches) -> ZipArchive:
    first, *_ = zip_archives(source, caches)
    if has_more(source, first.end):
        raise TensorError(
            f"it has {source.size - first.end} bytes after the end of its first zip",
            f"Write each to a file of its own. The first is: head -c {first.end} FILE",
        )
    return first
