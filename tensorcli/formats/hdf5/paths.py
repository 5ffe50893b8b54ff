"""Reaching the objects of an open file by name, at a cost that does not grow with their depth."""

import threading

from h5py import h5o

from tensorcli.formats.hdf5.library import Id, to_bytes


class Paths:
    """Keeps the groups above the latest object open, since the next is most often near it."""

    def __init__(self, handle: Id) -> None:
        self.handle = handle
        # Each group's name ends in a slash, but for the root's, which is empty.
        self._groups: list[tuple[str, Id]] = [("", handle)]
        self._lock = threading.Lock()

    def place(self, name: str) -> tuple[Id, bytes]:
        """The group that holds the name, and the name within that."""
        parent, slash, last = name.rpartition("/")
        parent += slash
        with self._lock:
            while not parent.startswith(self._groups[-1][0]):
                self._groups.pop()
            reached, group = self._groups[-1]
            for part in parent[len(reached) :].split("/")[:-1]:
                reached, group = f"{reached}{part}/", h5o.open(group, to_bytes(part))
                self._groups.append((reached, group))
        return group, to_bytes(last or ".")

    def open(self, name: str) -> Id:
        return h5o.open(*self.place(name))

    def forget(self) -> None:
        """Close the cached groups, after a name is removed."""
        with self._lock:
            del self._groups[1:]
