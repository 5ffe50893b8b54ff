"""The inside of a zip file as a Folder."""

from typing import Any
from zipfile import ZipInfo

from tensorcli.core.address import ancestors, join_name, normal_name
from tensorcli.core.errors import concerning
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteSource, Folder
from tensorcli.storage.zip_archive import only_archive

_OPEN_DIRECTORIES = 16


class _Directory:
    def __init__(self, source: ByteSource, caches: RunCaches) -> None:
        self.archive = only_archive(source, caches)
        # A zip is changed by appending, so of two members with one name the later counts.
        self.files: dict[str, ZipInfo] = {
            normal_name(info.filename): info for info in self.archive.infos if not info.filename.endswith("/")
        }
        self.folders: dict[str, set[str]] = {"": set()}
        for name in self.files:
            for path in (*ancestors(name), name):
                parent, _, last = path.rpartition("/")
                self.folders.setdefault(parent, set()).add(last)


class ZipFolder(Folder):
    """A folder in a zip, at the path `inside`.

    It pickles without the directory, which a worker reads once.
    """

    def __init__(self, source: ByteSource, caches: RunCaches, inside: str = "") -> None:
        self.path, self.label = source.path, join_name(source.label, inside)
        self.identity = (source.identity, inside)
        self._source, self._caches, self._inside = source, caches, inside

    @property
    def _directory(self) -> _Directory:
        def read() -> Any:
            return _Directory(self._source, self._caches)

        directories = self._caches.of("zip directories")
        directory: _Directory = directories.get(self._source.identity, None, read, 1, _OPEN_DIRECTORIES)
        return directory

    def find(self, name: str) -> ByteSource | Folder | None:
        directory, path = self._directory, join_name(self._inside, normal_name(name))
        if path in directory.files:
            with concerning(label := join_name(self._source.label, path)):
                return directory.archive.member(directory.files[path], label)
        return ZipFolder(self._source, self._caches, path) if path in directory.folders else None

    def names(self) -> list[str]:
        return list(self._directory.folders[self._inside])
