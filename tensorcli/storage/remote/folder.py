"""A path on a server as a Folder. Where the site cannot list, names are tried one by one."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from urllib.parse import unquote

from tensorcli.core.address import normal_name
from tensorcli.core.errors import TensorError, TransferError, UnlistableError
from tensorcli.storage.remote.client import ForbiddenError
from tensorcli.storage.remote.file import RemoteFile, opening
from tensorcli.storage.remote.session import Session
from tensorcli.storage.remote.site import ListingPage, Site
from tensorcli.storage.remote.transfers import FirstReply, changed, fetch_document, lost, open_object
from tensorcli.storage.source import STORE_MARKERS, ByteSource, Folder

# Adding up a store's chunks takes a request for each thousand, and is given up after this many.
_MOST_PAGES_SUMMED = 10
_PART_HEAD_BYTES = 4 << 10
_MOST_PART_BYTES = 16 << 20
# Names that are never a folder's, so that their absence takes one request.
_METADATA = (*STORE_MARKERS, ".zattrs", ".zmetadata")
# Asked for to see how a server answers for what it lacks.
_ABSENT_NAME = "tensorcli-absent-name"


class RemoteFolder(Folder):
    is_remote = True

    def __init__(self, session: Session, site: Site, key: str) -> None:
        self._session, self._site, self._key = session, site, key
        self.label = site.label(key)
        self.identity = (session.token, self.label)
        # A metadata file that was found here. While it stays the same, so does the array that it describes.
        self._witness: tuple[str, FirstReply] | None = None
        self._witnessed_at = 0.0
        self._part_bytes = _PART_HEAD_BYTES

    def _page(self, page: str | None = None, *, is_deep: bool = False) -> ListingPage | None:
        download = partial(fetch_document, self._session, self._site, self.label)
        work = partial(self._site.listing, download, self._key, page, is_deep=is_deep)
        return self._session.learn(("listing", self.label, page, is_deep), work)

    def _pages(self, *, is_deep: bool = False) -> Iterator[ListingPage]:
        page = None
        seen: set[str | None] = set()
        while page not in seen:
            seen.add(page)
            if (listing := self._page(page, is_deep=is_deep)) is None:
                raise UnlistableError(f"the folder {self.label} cannot be listed", self._site.listing_hint)
            yield listing
            if (page := listing.next_page) is None:
                return
        raise TransferError(
            f"{self.label}: the pages of its listing go round in a circle", "Try again later."
        )

    @property
    def can_list(self) -> bool:  # type: ignore[override]
        return self._page() is not None

    @property
    def is_listed(self) -> bool:
        """Whether its listing is at hand, so that finding a name in it takes no request."""
        return self._session.known(("listing", self.label, None, False)) is not None

    def names(self) -> list[str]:
        pages = list(self._pages())
        for key in (key for listing in pages for key in listing.nameless):
            raise TensorError(
                f"{self.label} has data under the key '{key}', which no path in it can name",
                "Rename that key, or name each file in full.",
            )
        return list({name: None for listing in pages for name in (*listing.files, *listing.folders)})

    def sizes_below(self) -> dict[str, int] | None:
        if not self.can_list:
            return None
        sizes: dict[str, int | None] = {}
        for number, listing in enumerate(self._pages(is_deep=True), 1):
            if number == _MOST_PAGES_SUMMED and listing.next_page:
                return None
            sizes |= listing.files
        return None if None in sizes.values() else {name: size or 0 for name, size in sizes.items()}

    def _subfolder(self, name: str) -> "RemoteFolder":
        return RemoteFolder(self._session, self._site, self._site.child(self._key, name))

    def file(self, key: str, opened: FirstReply | None = None) -> RemoteFile:
        beside = RemoteFolder(self._session, self._site, key.rpartition("/")[0])
        return RemoteFile(self._session, self._site, key, beside.find_file, opened)

    def _opening(self, name: str) -> Future[FirstReply]:
        return opening(self._session, self._site, self._site.child(self._key, name))

    def _require_absent(self, key: str, opened: FirstReply) -> None:
        """Raise unless the file is really absent.

        A redirect means that it exists, unless every name redirects.
        """
        if opened.dead_end is None:
            return
        made_up = self._session.result(self._opening(_ABSENT_NAME)).dead_end
        name = unquote(key[len(self._key) :].lstrip("/"))
        if made_up is None or made_up.replace(_ABSENT_NAME, name) != opened.dead_end:
            raise lost(self._site.label(key))

    def _require_unlisted(self, name: str) -> None:
        if self._site.is_frozen and any(name in page.files for page in self._pages(is_deep=True)):
            raise TransferError(
                f"{self._subfolder(name).label}: the server lists it, but answers 404 Not Found",
                "Try again later.",
            )

    def find_file(self, name: str) -> RemoteFile | None:
        """Find a file with one request and no listing."""
        key, opened = self._site.child(self._key, name), self._session.result(self._opening(name))
        self._require_absent(key, opened)
        return None if opened.version is None else self.file(key, opened)

    def _marker(self) -> str | None:
        """The file that makes it a Zarr store, where there is no listing to tell."""
        refusal = None
        for name, answer in [(name, self._opening(name)) for name in STORE_MARKERS]:
            try:
                if self._session.result(answer).version is not None:
                    return name
            except ForbiddenError as error:
                # Some servers say that of whatever they lack, so it counts only if nothing else is there.
                refusal = refusal or error
        if refusal is not None:
            raise refusal
        return None

    def exists(self) -> bool:
        """Whether the folder exists. Without a listing, only a Zarr store can be known to."""
        if (listing := self._page()) is None:
            return self._marker() is not None
        return bool(listing.files or listing.folders or listing.nameless or listing.next_page)

    def _listed(self, name: str) -> ByteSource | Folder | bool:
        """Look a name up in the pages fetched so far.

        If it is not there, say whether later pages may have it.
        """
        listing, pages = self._page(), {}
        while listing is not None and listing.next_page not in pages:
            pages[listing.next_page] = listing
            page = listing.next_page
            listing = self._session.known(("listing", self.label, page, False)) if page else None
        is_whole, key = None in pages, self._site.child(self._key, name)
        sizes = [each.files[name] for each in pages.values() if name in each.files]
        # In a bucket one name can be both. Some programs make an empty object to stand for a folder.
        if any(name in each.folders for each in pages.values()):
            if any(sizes):
                label = self._site.label(key)
                raise TensorError(
                    f"{label} is both an object and a folder", f"Name {label} or {label}/ by itself."
                )
            return self._subfolder(name)
        if sizes and (is_whole or any(sizes)):
            return self.file(key)
        return not is_whole

    def _find_here(self, name: str) -> ByteSource | Folder | None:
        if (listed := self._listed(name)) is not True:
            return listed or None
        if name in STORE_MARKERS and not self.can_list:
            return self.find_file(name) if name == self._marker() else None
        return self.find_file(name) if name in _METADATA else self.try_name(self._site.child(self._key, name))

    def try_name(self, key: str) -> ByteSource | Folder | None:
        """What has this key, found without a listing of the folder that holds it."""
        folder, refusal, opened = RemoteFolder(self._session, self._site, key), None, FirstReply(None)
        try:
            opened = self._session.result(opening(self._session, self._site, key))
        except ForbiddenError as error:
            refusal = error
        if opened.version is not None:
            is_marker = not opened.version.size and folder.can_list and folder.exists()
            return folder if is_marker else self.file(key, opened)
        try:
            if opened.is_folder or folder.exists():
                return folder
        except ForbiddenError as error:
            refusal = refusal or error
        if refusal is not None:
            raise refusal
        self._require_absent(key, opened)
        return self.file(key, opened) if opened.is_web_page else None

    def find(self, name: str) -> ByteSource | Folder | None:
        above, _, last = (name := normal_name(name)).rpartition("/")
        if not name or ".." in name.split("/"):
            return None if name else self
        found = (self._subfolder(above) if above else self)._find_here(last)
        if name in STORE_MARKERS and found is not None:
            self._witness = (name, self._session.result(self._opening(name))._replace(head=b""))
        return found

    def _start_part(self, name: str) -> Future[FirstReply]:
        key = self._site.child(self._key, name)
        return self._session.start(open_object, self._session, self._site, key, self._part_bytes)

    def prefetch_parts(self, names: Iterable[str], size: int) -> int:
        self._part_bytes, count = min(size + _PART_HEAD_BYTES, _MOST_PART_BYTES), 0
        with self._session.lock:
            for name in names:
                start = partial(self._start_part, name)
                if not self._session.parts.prefetch((self.label, name), self._part_bytes, start):
                    break
                count += 1
        return count

    def find_unchanged(self, name: str) -> ByteSource | Folder | None:
        with self._session.lock:
            part = self._session.parts.take(
                (self.label, name), self._part_bytes, partial(self._start_part, name)
            )
        opened: FirstReply = self._session.result(part)
        if opened.is_folder:
            return self._subfolder(name)
        if opened.version is None and not opened.is_web_page:
            self._require_unlisted(name)
            self._require_absent(self._site.child(self._key, name), opened)
            self._check_witness(opened.own_time)
            return None
        file = self.file(self._site.child(self._key, name), opened)
        # A part may be opened again later, and must not then get the cached bytes of an older version.
        file.identity = (file.identity, opened.version)
        since = self._witness and self._witness[1].server_time
        # A time in the future only means that a clock is wrong.
        if since and since < (file.version.modified or 0) <= (opened.server_time or 0):
            raise changed(self.label)
        return file

    def _check_witness(self, moment: float) -> None:
        """Check that the store's metadata is unchanged.

        Missing chunks would otherwise read as fill values.
        """
        if self._witness is None or moment < self._witnessed_at:
            return
        (name, before), started = self._witness, time.monotonic()
        key = self._site.child(self._key, name)
        now = self._session.result(self._session.start(open_object, self._session, self._site, key, 1))
        if now.version is None or before.version is None or not before.version.agrees_with(now.version):
            raise changed(self.label)
        self._witnessed_at = started

    def __getstate__(self) -> dict[str, object]:
        # Another machine's monotonic clock has nothing to do with this one's.
        return {**vars(self), "_witnessed_at": 0.0}
