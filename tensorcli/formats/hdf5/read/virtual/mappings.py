"""Which datasets a virtual one is made of, where each goes, and the shape that follows from that."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from h5py import h5d, h5s

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Source
from tensorcli.formats.hdf5.library import Id, failing_as
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.links import DanglingError, Found, follow, root_of
from tensorcli.formats.hdf5.read.virtual.selections import Selection, StridedBlocks, read_selection
from tensorcli.formats.hdf5.types.elements import Element

_SOURCE_FOLDERS = "HDF5_VDS_PREFIX"
# How far past the end of numbered sources to look for more, which would show that some are lost.
_LOOK_AHEAD = 16


class Dataset(Protocol):
    element: Element

    def open(self) -> Source: ...


class Member(NamedTuple):
    """A source of a virtual dataset, opened."""

    label: str
    element: Element
    values: Source

    @property
    def shape(self) -> Shape:
        return self.values.shape[: self.values.ndim - len(self.element.axes)]


class Mapping(NamedTuple):
    place: Selection
    member: Member
    # None is all of it.
    taken: Selection | None


def stored_space(dataset: Id, creation: Id) -> Id:
    """The dataspace as the file has it. Asked directly, the library would open a virtual one's sources."""
    is_mapped = creation.get_layout() == h5d.VIRTUAL and creation.get_virtual_count()
    return creation.get_virtual_vspace(0) if is_mapped else dataset.get_space()


def can_grow(dataset: Id, creation: Id) -> bool:
    return h5s.UNLIMITED in (stored_space(dataset, creation).get_simple_extent_dims(maxdims=True) or ())


def _numbered(pattern: str, number: int) -> str:
    return re.sub("%[b%]", lambda found: "%" if found[0] == "%%" else str(number), pattern)


class _MissingError(TensorError):
    """A source does not exist, as opposed to being unreadable."""


class Mappings:
    """The mappings of one dataset. It opens one source at a time, and keeps none open."""

    def __init__(self, creation: Id, shape: Shape, home: InputFile, describe: Callable[[Found], Dataset]):
        self._home, self._describe, self._stored_shape = home, describe, shape
        self._members: dict[tuple[str, str], Member] = {}
        self.all: list[Mapping] = []
        # Each unlimited selection, with the last of the mappings that it expanded to.
        endless: list[tuple[Selection, Mapping]] = []
        for at in range(creation.get_virtual_count()):
            space = creation.get_virtual_vspace(at)
            place = read_selection(space) or Selection.whole(shape)
            if not place.size:
                continue
            names = creation.get_virtual_filename(at), creation.get_virtual_dsetname(at)
            taken = read_selection(creation.get_virtual_srcspace(at))
            if place.endless is None:
                self.all.append(Mapping(place, self._member(names, 0), taken))
            elif taken is None or taken.endless is None:
                self.all.extend(self._series(space, place, names, taken))
            else:
                self.all.append(_as_far_as_written(place, self._member(names, 0), taken))
            if place.endless is not None:
                endless.append((place, self.all[-1]))
        growing = {place.endless for place, _ in endless}
        self.shape = tuple(
            max((each.place.axes[axis].stop for each in self.all), default=0) if axis in growing else length
            for axis, length in enumerate(shape)
        )
        # The sources that end before the others do. HDF5 defines the rest of their places as unwritten.
        self.lagging = [last.member.label for place, last in endless if _lags(place, last.place, self.shape)]

    def _member(self, patterns: tuple[str, str], number: int) -> Member:
        key = (_numbered(patterns[0], number), _numbered(patterns[1], number))
        if key not in self._members:
            interrupts.checkpoint()
            self._members[key] = self._open(*key)
        return self._members[key]

    def _open(self, file_name: str, name: str) -> Member:
        file = self._home if file_name == "." else self._home.neighbour(file_name, _SOURCE_FOLDERS)
        if file is None:
            raise _MissingError(
                f"its virtual source file {file_name} is missing",
                f"Put it beside {self._home.label}, or name its folder in {_SOURCE_FOLDERS}.",
            )
        label = f"{file.label}:{name}"
        try:
            with failing_as(f"{label} cannot be opened"):
                found = follow(root_of(file), name)
                dataset = self._describe(found) if found and isinstance(found.item, h5d.DatasetID) else None
            if dataset is not None:
                return Member(label, dataset.element, dataset.open())
        except DanglingError as error:
            cause = f"its virtual source {label} is a dangling link: {error.cause}"
            raise TensorError(cause, "Restore what it points to.") from error
        except TensorError as error:
            cause = error.cause if error.cause.startswith(file.label) else f"{label}: {error.cause}"
            raise TensorError(f"its virtual source {cause}", error.hint) from error
        raise _MissingError(f"its virtual source {label} is missing", "Restore that dataset.")

    def _exists(self, patterns: tuple[str, str], number: int) -> bool:
        try:
            self._member(patterns, number)
        except _MissingError:
            return False
        return True

    def _series(
        self, space: Id, place: Selection, patterns: tuple[str, str], taken: Selection | None
    ) -> Iterator[Mapping]:
        """A mapping for each numbered source file, up to the first that is absent. A gap is an error."""
        assert place.endless is not None
        start, stride, _, block = (part[place.endless] for part in space.get_regular_hyperslab())
        expected = max(1, len(range(start, self._stored_shape[place.endless], stride)))
        for number in itertools.count():
            coming = range(number, number + _LOOK_AHEAD)
            if number >= expected and not any(self._exists(patterns, each) for each in coming):
                return
            part = place.ending_as(StridedBlocks.of(start + number * stride, 1, 1, block))
            yield Mapping(part, self._member(patterns, number), taken)


def _as_far_as_written(place: Selection, member: Member, taken: Selection) -> Mapping:
    """An unlimited mapping, cut to the current length of its source."""
    require_rank(member, taken)
    length = taken.endless_comb.count_below(member.shape[taken.endless or 0])
    place, taken = (side.ending_as(side.endless_comb._replace(length=length)) for side in (place, taken))
    return Mapping(place, member, taken)


def _lags(endless: Selection, filled: Selection, shape: Shape) -> bool:
    axis, comb = endless.endless or 0, endless.endless_comb
    return comb.count_below(shape[axis]) > comb.count_below(filled.axes[axis].stop)


def require_rank(member: Member, taken: Selection) -> None:
    if len(taken.axes) != len(member.shape):
        raise TensorError(
            f"its virtual source {member.label} has the shape {member.shape}, "
            f"and its mapping is for {len(taken.axes)} axes",
            "Restore that dataset.",
        )
