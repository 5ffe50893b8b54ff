"""The members of a `.npz` file. Each one's header is read when it is first needed."""

from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile, islice
from zipfile import ZipInfo

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain, plan_grid
from tensorcli.core.dtypes import DType, dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, Node, Storage, TensorNode
from tensorcli.core.regions import Region, Shape
from tensorcli.core.tensor import Source
from tensorcli.formats.base import FlatContainer, ReadContext, UnreadableTensor
from tensorcli.formats.members import addressable_names, unread_rest
from tensorcli.formats.npy_header import NpyHeader, check_array, read_header
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource, has_more
from tensorcli.storage.zip_archive import ZipArchive, method_name, zip_archives
from tensorcli.storage.zip_members import PAGE_BYTES, DeflatedMember, ZipMember

_HEADERS_AT_ONCE = 512


def member_key(info: ZipInfo) -> str:
    """What NumPy calls a member."""
    return info.filename.removesuffix(".npy")


class MemberArray(Source):
    """A member's array. A deflated one is best read in runs, which its grain tells the planner."""

    def __init__(self, array: FileArray) -> None:
        grain = array.grain
        if isinstance(array.file, DeflatedMember):
            run = plan_grid(array.shape, grain, max(1, PAGE_BYTES // 2 // max(1, array.dtype.itemsize)))
            grain = Grain(grain.order, run.block, grain.phase)
        super().__init__(array.shape, array.dtype, grain)
        self.array, self.path = array, array.path

    def expect(self, region: Region) -> None:
        self.array.expect(region)

    def load(self, region: Region) -> HostArray:
        return self.array.load(region)

    def load_into(self, region: Region, out: HostArray) -> None:
        self.array.load_into(region, out)


class NpzTensor(TensorNode):
    container: "NpzFile"

    def __init__(self, container: "NpzFile", name: str, archive: ZipArchive, info: ZipInfo) -> None:
        super().__init__(container, name)
        self.archive, self.info = archive, info

    @cached_property
    def content(self) -> ZipMember:
        self.container.prefetch_headers(self)
        return self.archive.member(self.info, f"{self.container.path}:{self.name}")

    @cached_property
    def _header(self) -> NpyHeader | TensorError:
        try:
            with self.content.zip_errors():
                return read_header(self.content.from_start())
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

    def storage(self) -> Storage:
        fortran = isinstance(self._header, NpyHeader) and self._header.fortran
        return Storage(
            "npz",
            None,
            method_name(self.info),
            self.info.compress_size,
            ("Fortran order",) if fortran else (),
        )

    @cached_property
    def array(self) -> FileArray:
        header, length = self._header, self.info.file_size
        if isinstance(header, TensorError):
            raise header
        check_array(header, length)
        if has_more(self.content, header.end):
            raise TensorError(
                f"it has {length - header.end} bytes after its array", "Unzip it, and open that file."
            )
        self.content.payload = range(header.size, header.end)
        return FileArray(self.content, header.size, header.shape, header.dtype, header.order)

    def open(self) -> Source:
        return MemberArray(self.array)


def _by_key(archive: ZipArchive) -> dict[str, ZipInfo]:
    # Of two members with one name NumPy reads the later.
    latest = {info.filename: info for info in archive.infos if not info.filename.endswith("/")}
    return {
        filename if member_key(info) != filename and member_key(info) in latest else member_key(info): info
        for filename, info in latest.items()
    }


class NpzFile(FlatContainer):
    """Several archives in one file are the groups 0, 1 and so on."""

    hides_narrow_floats = True

    def __init__(self, source: ByteSource, context: ReadContext) -> None:
        super().__init__(source.label)
        archives = zip_archives(source, context.caches)
        self.zip = archives[-1]
        has_rest = has_more(source, self.zip.end)
        self.is_one_archive = len(archives) == 1 and not has_rest
        members: dict[str, TensorNode] = {}
        for number, archive in enumerate(archives):
            prefix, by_key = "" if self.is_one_archive else f"{number}/", _by_key(archive)
            for key, name in addressable_names(by_key, self.path).items():
                members[prefix + name] = NpzTensor(self, prefix + name, archive, by_key[key])
        if has_rest:
            error = unread_rest(source.size - self.zip.end, len(archives), "they are no whole zip")
            members[str(len(archives))] = UnreadableTensor(self, str(len(archives)), "npz", error)
        self.list_tensors(members, in_creation_order=True)
        # The members that have been listed, and whose headers have not been prefetched yet.
        self._walked: dict[NpzTensor, None] = {}

    def walk(self, group: GroupNode) -> Iterator[Node]:
        for node in super().walk(group):
            if self.zip.source.is_remote and isinstance(node, NpzTensor):
                self._walked[node] = None
            yield node

    def prefetch_headers(self, wanted: NpzTensor) -> None:
        """Prefetch the headers of the next members, since code that opens one usually opens the next."""
        if wanted in self._walked:
            batch = list(islice(dropwhile(lambda each: each is not wanted, self._walked), _HEADERS_AT_ONCE))
            wanted.archive.prefetch_starts(each.info for each in batch if each.archive is wanted.archive)
            for member in batch:
                del self._walked[member]


open_container = NpzFile
