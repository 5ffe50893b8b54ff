"""The members of a `.npz` file. Each one's header is read when it is first needed."""

import os
import struct
from functools import cached_property
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain, plan_grid
from tensorcli.core.dtypes import DType, dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.regions import Region, Shape
from tensorcli.core.tensor import Source
from tensorcli.formats.base import FlatContainer, ReadOptions
from tensorcli.formats.members import addressable_names
from tensorcli.formats.npy_header import NpyHeader, check_array, read_header
from tensorcli.formats.npz.content import PAGE_BYTES, Content, DeflatedContent, StoredContent, damaged
from tensorcli.storage.file_array import DataFile, FileArray

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x41
_METHODS = {ZIP_STORED: None, ZIP_DEFLATED: "gzip", 9: "deflate64", 12: "bzip2", 14: "lzma", 93: "zstd"}
_MAX_DEFLATE_RATIO = 1032


def member_key(info: ZipInfo) -> str:
    """What NumPy calls a member."""
    return info.filename.removesuffix(".npy")


class MemberArray(Source):
    """No FileArray itself, so that no sink takes its bytes from the archive, deflated or unchecked."""

    def __init__(self, array: FileArray) -> None:
        grain = array.grain
        if isinstance(array.file, DeflatedContent):
            run = plan_grid(array.shape, grain, max(1, PAGE_BYTES // 16 // max(1, array.dtype.itemsize)))
            grain = Grain(grain.order, run.block, grain.phase)
        super().__init__(array.shape, array.dtype, grain)
        self.array, self.path = array, array.path

    def load(self, region: Region) -> HostArray:
        return self.array.load(region)

    def load_into(self, region: Region, out: HostArray) -> None:
        self.array.load_into(region, out)


class Member(TensorNode):
    container: "Archive"

    def __init__(self, container: "Archive", name: str, info: ZipInfo) -> None:
        super().__init__(container, name)
        self.info = info

    @cached_property
    def content(self) -> Content:
        info, archive = self.info, self.container
        if info.flag_bits & _ENCRYPTED:
            raise TensorError("the member is encrypted", "Unpack it with unzip.")
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise TensorError(
                f"the member is compressed with {self._method}, and .npz is stored or deflated",
                "Unpack it with unzip.",
            )
        start, label = self._data_start(), f"{archive.path}:{self.name}"
        room = archive.record_ends[info.header_offset] - start
        if info.compress_size > room:
            raise damaged(f"it claims {info.compress_size} bytes, and the archive has {max(0, room)} for it")
        stored = info.compress_type == ZIP_STORED
        if info.file_size > info.compress_size * (1 if stored else _MAX_DEFLATE_RATIO):
            raise damaged(f"its {info.compress_size} bytes cannot hold the {info.file_size} that it claims")
        if stored:
            return StoredContent(archive.file, info, start, label)
        return DeflatedContent(archive.file, info, start, label, archive.options)

    def _data_start(self) -> int:
        offset = self.info.header_offset
        if 0 <= offset <= self.container.directory_start - _LOCAL_HEADER.size:
            with self.container.file.opened() as descriptor:
                record = os.pread(descriptor, _LOCAL_HEADER.size, offset)
                magic, name_size, extra_size = _LOCAL_HEADER.unpack(record)
                name = os.pread(descriptor, name_size, offset + len(record))
            spellings = (name.decode("utf-8", "replace"), name.decode("cp437"))
            if magic == b"PK\x03\x04" and self.info.orig_filename in spellings:
                return int(offset + len(record) + name_size + extra_size)
        raise damaged(f"it is not at byte {offset}, where the archive's directory has it")

    @cached_property
    def _header(self) -> NpyHeader | TensorError:
        try:
            with self.content.zip_errors():
                return read_header(self.content.stream())
        except TensorError as error:
            return error

    @cached_property
    def shape(self) -> Shape | None:  # type: ignore[override]
        return self._header.shape if isinstance(self._header, NpyHeader) else None

    @cached_property
    def dtype(self) -> DType | None:  # type: ignore[override]
        return self._header.dtype if isinstance(self._header, NpyHeader) else None

    @cached_property
    def type_name(self) -> str:  # type: ignore[override]
        return "unknown" if self.dtype is None else dtype_name(self.dtype)

    @property
    def _method(self) -> str | None:
        return _METHODS.get(self.info.compress_type, f"zip method {self.info.compress_type}")

    def storage(self) -> Storage:
        fortran = isinstance(self._header, NpyHeader) and self._header.fortran
        return Storage("npz", None, self._method, self.info.compress_size, ("Fortran order",) * fortran)

    @cached_property
    def array(self) -> FileArray:
        header, length = self._header, self.info.file_size
        if isinstance(header, TensorError):
            raise header
        check_array(header, length, self.address)
        self.content.payload = range(header.size, header.end)
        return FileArray(self.content, header.size, header.shape, header.dtype, header.order)

    def open(self) -> Source:
        return MemberArray(self.array)


class Archive(FlatContainer):
    hides_narrow_floats = True

    def __init__(self, path: str, directory: ZipFile, options: ReadOptions) -> None:
        super().__init__(path)
        self.file = DataFile(path)
        self.options = options
        self.infos = directory.infolist()
        self.comment = directory.comment
        self.directory_start = directory.start_dir
        starts = sorted({info.header_offset for info in self.infos})
        # A record is a member's local header, its data, and whatever follows them.
        self.record_ends = {
            start: min(end, self.directory_start)
            for start, end in zip(starts, [*starts[1:], self.directory_start], strict=False)
        }
        # Of two members with one name NumPy reads the later.
        latest = {info.filename: info for info in self.infos if not info.filename.endswith("/")}
        by_key = {
            filename
            if member_key(info) != filename and member_key(info) in latest
            else member_key(info): info
            for filename, info in latest.items()
        }
        names = addressable_names(by_key, path)
        members = {names[key]: Member(self, names[key], info) for key, info in by_key.items()}
        self.list_tensors(members, in_creation_order=True)


def _refuse_foreign(filenames: list[str]) -> None:
    if any(name.endswith(".npy") for name in filenames):
        return
    if any(os.path.basename(name) == "data.pkl" for name in filenames):
        raise TensorError(
            "it is a PyTorch checkpoint, whose shapes and names are in a pickle, which tensorcli never loads",
            "If you trust it, load it in Python and save it with safetensors.torch.save_file.",
        )
    if any(os.path.basename(name) in ("zarr.json", ".zarray") for name in filenames):
        raise TensorError("it is a zipped Zarr store", "Unpack it with unzip, and name the folder.")


def open_container(path: str, options: ReadOptions) -> Container:
    try:
        directory = ZipFile(path)
    except (BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise TensorError(
            f"it is truncated or damaged: the zip directory that should end its {os.path.getsize(path)} "
            f"bytes cannot be read ({error})",
            "Copy or write it again.",
        ) from error
    with directory:
        _refuse_foreign(directory.namelist())
        return Archive(path, directory, options)
