"""What the formats share: their options, plain nodes, and the sink of a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorcli.core.address import ancestors, natural_key
from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import DType, dtype_name, dtype_text
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Attrs, Container, GroupNode, Node, Storage, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape
from tensorcli.core.sink import GroupSpec, Holds, Sink, Spec, TensorSpec
from tensorcli.core.tensor import Source
from tensorcli.core.urls import plain_path
from tensorcli.storage.addresses import format_address
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteSource, Folder

if TYPE_CHECKING:
    from tensorcli.storage.transaction import Transaction


class ReadOptions(NamedTuple):
    """What the user says about reading files."""

    # Whether to take the shared lock that keeps writers out. Off for the file that is being written.
    lock: bool = True
    # Whether to read a file that another program is writing, as it is at that moment.
    while_written: bool = False
    # The real path of the file that this job has locked to write, if it exists. Links may lead to it.
    destination: str | None = None


class WriteOptions(NamedTuple):
    force: bool = False
    in_place: bool = False
    lock_timeout: float = 10.0
    # The most bytes of tensors in one file of a sharded checkpoint.
    shard_size: int = 5 << 30
    # Whether the destination is to hold only what this command writes.
    overwrite: bool = False
    # With `overwrite`: the output is the destination's own contents with some removed. It keeps its format.
    is_removing: bool = False
    # Whether a table gets only the values, with no header and no labels.
    bare: bool = False
    # Whether what the format cannot hold is left out with a note, where it would be an error.
    skip_unsupported: bool = False
    # Whether a name means a stored tensor alone, and not the quantized weight that has it too.
    names_parts: bool = False


class RawOptions(NamedTuple):
    """What the user says about a file that does not describe itself: raw bytes, or text."""

    dtype: DType | None = None
    shape: Shape | None = None
    offset: int = 0
    # How many bytes after the offset are data; None is all of them.
    length: int | None = None
    # Each settles what text leaves open, as the option of its name does.
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    empty_rows: str | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        """The command-line options that give these settings."""
        given = {
            "--raw-dtype": None if self.dtype is None else dtype_text(self.dtype),
            "--raw-shape": None if self.shape is None else ",".join(map(str, self.shape)) or "()",
            "--raw-offset": self.offset or None,
            "--raw-length": self.length,
            "--decimal": self.decimal,
            "--date-order": self.date_order,
            "--empty-rows": self.empty_rows,
        }
        words = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
        return (*words, *{None: [], True: ["--header"], False: ["--no-header"]}[self.header])

    @property
    def are_given(self) -> bool:
        return self.dtype is not None or self.shape is not None


NO_RAW_OPTIONS = RawOptions()


class ReadContext(NamedTuple):
    """What a reader gets beside its file."""

    options: ReadOptions
    caches: RunCaches
    # For the reader's own use while it opens the file. A source that is sent to workers must not hold it.
    scratch: Scratch
    # Opens a file of any format. Readers call it through `open`.
    opener: Callable[[ByteSource | Folder, RawOptions], Container]
    raw: RawOptions = NO_RAW_OPTIONS

    def open(self, source: ByteSource | Folder) -> Container:
        """Open a file of any format, for a format that holds others. The caller closes the result."""
        return self.opener(source, self.raw)


class FileContainer(Container):
    def address_of(self, name: str) -> str:
        return format_address(self.path, name if self.has_names else None)


class InUseError(TensorError):
    """Another program has the file open for writing."""


class PlainTensorNode(TensorNode):
    """A tensor whose description is known at once."""

    def __init__(
        self, container: Container, name: str, source: Source, stored: DType, storage: Storage
    ) -> None:
        super().__init__(container, name)
        self.shape, self.dtype, self.type_name = source.shape, stored, dtype_name(stored)
        self._source, self._storage = source, storage

    def storage(self) -> Storage:
        return self._storage

    def open(self) -> Source:
        return self._source


class UnreadableTensor(TensorNode):
    """A tensor whose header cannot be read. It is listed with the reason, and the other tensors still are."""

    shape, dtype = None, None

    def __init__(
        self,
        container: Container,
        name: str,
        format_name: str,
        error: TensorError,
        type_name: str = "unknown",
    ) -> None:
        super().__init__(container, name)
        self._format_name, self._error, self.type_name = format_name, error, type_name

    def storage(self) -> Storage:
        return Storage(self._format_name)

    def open(self) -> Source:
        raise self._error


def file_stem(path: str) -> str:
    """The name of a tensor that is all of its file."""
    if path in ("-", "/dev/stdin"):
        return "stdin"
    name = plain_path(path).rpartition("/")[2]
    stem = name.rpartition(".")[0]
    return stem if stem.strip(".") else name


class UnopenedPart(UnreadableTensor):
    """A file or folder within a larger input that could not be opened, and so may be a group or a tensor."""

    may_hold_others = True


class OneTensorFile(FileContainer):
    has_names = False
    hides_narrow_floats = True

    def __init__(self, path: str, source: Source, stored: DType, storage: Storage) -> None:
        super().__init__(path)
        self.node = PlainTensorNode(self, file_stem(path), source, stored, storage)

    def find(self, name: str) -> TensorNode | None:
        return self.node if name in ("", self.node.name) else None

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield self.node


class PlainRoot(GroupNode):
    """A file's root group, with attributes that were read along with its header."""

    def __init__(self, container: Container, attrs: Attrs) -> None:
        super().__init__(container, "")
        self._attrs = attrs

    def attrs(self) -> Attrs:
        return self._attrs


class FlatContainer(FileContainer):
    """A file that is a list of tensors; slashes in their names imply the groups."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.root = GroupNode(self, "")
        self.tensors: dict[str, TensorNode] = {}
        self._groups: set[str] = set()
        self._is_in_creation_order = False

    def list_tensors(self, tensors: Mapping[str, TensorNode], *, in_creation_order: bool) -> None:
        self.tensors = {
            name: tensors[name]
            for name in (tensors if in_creation_order else sorted(tensors, key=natural_key))
        }
        self._is_in_creation_order = in_creation_order
        self._groups = {group for name in tensors for group in ancestors(name)}

    def records_order(self, group: GroupNode) -> bool:
        return self._is_in_creation_order

    def find(self, name: str) -> GroupNode | TensorNode | None:
        if not name:
            return self.root
        return self.tensors.get(name) or (GroupNode(self, name) if name in self._groups else None)

    def walk(self, group: GroupNode) -> Iterator[Node]:
        prefix = f"{group.name}/" if group.name else ""
        listed = {group.name, *ancestors(group.name)}
        for name, node in self.tensors.items():
            if name.startswith(prefix):
                for parent in ancestors(name):
                    if parent not in listed:
                        listed.add(parent)
                        yield GroupNode(self, parent)
                yield node


class FileSink(Sink):
    """A sink that writes through a transaction. Its caller has locked that, and closes it."""

    # The table sets it as soon as the sink is made.
    options: WriteOptions

    def __init__(
        self, title: str, holds: Holds, transaction: "Transaction", existing: Container | None
    ) -> None:
        self.format, self.holds = title, holds
        self.transaction = transaction
        self.path = transaction.path
        self.existing = existing

    def would_lose(self, path: str) -> TensorError:
        """The error for replacing a folder that holds something which this format never writes."""
        return TensorError(
            f"replacing {self.path} would delete {path}, which tensorcli would not have written there",
            "Move that away, or choose another name.",
        )

    def commit(self) -> None:
        self.transaction.commit()

    def close(self) -> None:
        pass


def tensor_specs(specs: Sequence[Spec]) -> list[TensorSpec]:
    return [spec for spec in specs if isinstance(spec, TensorSpec)]


def note_lost_attrs(
    specs: Sequence[Spec], format_name: str, holds: Callable[[Spec, str], bool] = lambda spec, key: False
) -> None:
    """Say once which attributes a format leaves out."""
    described = [spec for spec in specs if isinstance(spec, TensorSpec | GroupSpec)]
    lost = list(dict.fromkeys(key for spec in described for key in spec.attrs if not holds(spec, key)))
    if lost:
        more = f" and {len(lost) - 6} more" if len(lost) > 6 else ""
        note(f"{format_name} cannot hold these attributes, so they are left out: {', '.join(lost[:6])}{more}")


def note_unused_storage_options(specs: Sequence[Spec], format_name: str) -> None:
    for spec in tensor_specs(specs):
        if spec.chunks or (spec.compression and spec.compression.codec != "none"):
            note(f"{format_name} has no chunks or compression, so --chunks and --compression do nothing")
            return
