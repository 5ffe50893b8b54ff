"""Following links ourselves. The library would open other files without our checks for changes."""

from typing import NamedTuple

from h5py import h5g, h5l, h5o

from tensorcli.core.address import join_name
from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import Id, to_bytes, to_text
from tensorcli.formats.hdf5.read.input_file import InputFile

LINK_FOLDERS = "HDF5_EXT_PREFIX"
# As many as the library follows.
_MAX_LINKS = 16


class Location(NamedTuple):
    """Where an object is stored."""

    file: InputFile
    # Made of hard links alone.
    name: str

    @property
    def label(self) -> str:
        return f"{self.file.label}:{self.name}"


class Found(NamedTuple):
    location: Location
    item: Id


class DanglingError(TensorError):
    """A link leads nowhere. The cause says why, and leaves it to the caller to name the link."""


def root_of(file: InputFile) -> Found:
    return Found(Location(file, ""), file.object(""))


def step(group: Found, part: str, depth: int = 0) -> Found | None:
    """The object with this name in the group, or None."""
    (file, name), item, last = *group, to_bytes(part)
    if not isinstance(item, h5g.GroupID) or "\0" in part or not item.links.exists(last):
        return None
    kind = item.links.get_info(last).type
    if kind == h5l.TYPE_HARD:
        return Found(Location(file, join_name(name, part)), h5o.open(item, last))
    if depth >= _MAX_LINKS:
        raise DanglingError("too many links, which may lead round in a circle")
    if kind == h5l.TYPE_SOFT:
        target = to_text(item.links.get_val(last))
        start = root_of(file) if target.startswith("/") else group
    elif kind == h5l.TYPE_EXTERNAL:
        file_name, target = map(to_text, item.links.get_val(last))
        if (other := file.neighbour(file_name, LINK_FOLDERS)) is None:
            raise DanglingError(f"the file {file_name} is missing")
        start = root_of(other)
    else:
        raise DanglingError("only the program that made it can follow it")
    if (found := follow(start, target, depth + 1)) is None:
        raise DanglingError(f"{start.location.file.label} has nothing of that name")
    return found


def follow(start: Found, path: str, depth: int = 0) -> Found | None:
    found: Found | None = start
    for part in path.split("/"):
        if found is not None and part not in ("", "."):
            found = step(found, part, depth)
    return found
