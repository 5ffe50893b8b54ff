"""The two requests for an object, which run on the session's threads: the first one, and any later range."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from urllib3 import BaseHTTPResponse

from tensorcli.core.disk import SCRATCH_HINT
from tensorcli.core.errors import TransferError
from tensorcli.core.notes import note
from tensorcli.storage.local import LocalFile
from tensorcli.storage.remote.client import ForbiddenError, IsFolderError, PassingError, receive_into
from tensorcli.storage.remote.session import Session
from tensorcli.storage.remote.site import Site

# Progress is told, and a stop is noticed, after each so many bytes.
_STEP_BYTES = 256 << 10
# A file that comes whole though a part was asked for stays in memory up to this size.
_SMALL_FILE_BYTES = 256 << 10
_WEB_PAGE = re.compile(rb"\s*(<!doctype html|<html)", re.I)


class Version(NamedTuple):
    """What tells the contents of an object from those that replace them."""

    size: int
    tag: str | None
    modified: float | None

    def agrees_with(self, other: "Version") -> bool:
        if self.tag and other.tag:
            return (self.size, self.tag) == (other.size, other.tag)
        return self.size == other.size and (
            self.modified == other.modified or None in (self.modified, other.modified)
        )


class Opened(NamedTuple):
    """The answer to the first request. `version` is None if there is no such file."""

    version: Version | None
    head: bytes = b""
    # All of the file, if its server has no ranges.
    copy: LocalFile | None = None
    # When it was answered, by the server's clock and by this machine's.
    server_time: float | None = None
    own_time: float = 0
    # Whether the server said that it is a folder, or sent a web page, as many do for one.
    is_folder: bool = False
    is_web_page: bool = False
    has_ranges: bool = False


def changed(label: str) -> TransferError:
    return TransferError(
        f"{label} changed on the server while it was being read", "Run the command again when it is at rest."
    )


def _time(reply: BaseHTTPResponse, header: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(reply.headers.get(header, "")).timestamp()
    return None


def _version(reply: BaseHTTPResponse, size: int) -> Version:
    tag = reply.headers.get("ETag", "").removeprefix("W/").strip('"')
    return Version(size, tag or None, _time(reply, "Last-Modified"))


def _require_plain(label: str, reply: BaseHTTPResponse) -> None:
    """A raw file has no signature, so its compressed bytes would pass for its values."""
    if found := re.search("gzip|deflate|zstd|compress|br", reply.headers.get("Content-Encoding", "").lower()):
        raise TransferError(
            f"{label}: the server sends it only compressed (Content-Encoding: {found[0]})",
            "Download it first, as with: curl --compressed -O",
        )


def _is_part(reply: BaseHTTPResponse) -> bool:
    # rclone's S3 server sends a range with the status 200.
    return reply.status == 206 or (reply.status == 200 and "Content-Range" in reply.headers)


def _content_range(reply: BaseHTTPResponse, start: int, most: int) -> tuple[int, int]:
    """How many bytes the reply has, which may be fewer than were asked for, and the size of the object."""
    found = re.fullmatch(r"bytes ([0-9]+)-([0-9]+)/([0-9]+)", reply.headers.get("Content-Range", "").strip())
    if found:
        first, last, size = map(int, found.groups())
        count = last + 1 - first
        if first == start and 0 < count <= most and last < size and reply.length_remaining in (None, count):
            return count, size
    raise PassingError("the server sends another range than was asked for")


def _require_running(session: Session) -> None:
    if session.client.closed.is_set():
        raise TransferError("the job is over")


def _next_bytes(session: Session, reply: BaseHTTPResponse, most: int = _STEP_BYTES) -> bytes:
    _require_running(session)
    data = reply.read(min(most, _STEP_BYTES))
    session.received(len(data))
    return data


def _read_into(session: Session, reply: BaseHTTPResponse, buffer: memoryview) -> int:
    """How many bytes came. Fewer than fit means that the body is at its end."""
    done = 0
    while done < len(buffer):
        _require_running(session)
        if not (count := receive_into(reply, buffer[done : done + _STEP_BYTES])):
            break
        session.received(count)
        done += count
    return done


def _read(session: Session, reply: BaseHTTPResponse, most: int) -> bytes:
    pieces = []
    while most and (data := _next_bytes(session, reply, most)):
        pieces.append(data)
        most -= len(data)
    return b"".join(pieces)


def _download(session: Session, site: Site, key: str, reply: BaseHTTPResponse, start: bytes) -> LocalFile:
    note(f"{site.label('')} does not serve ranges, so files are downloaded whole into --scratch")
    path = session.scratch_path(len(start) + (reply.length_remaining or 0))
    try:
        with open(path, "wb") as file:
            file.write(start)
            try:
                while data := _next_bytes(session, reply):
                    file.write(data)
            except BaseException:
                # The next try starts afresh, and needs the room.
                file.truncate(0)
                raise
    except OSError as error:
        raise TransferError(
            f"cannot keep {site.label(key)} as {path}: {error.strerror}", SCRATCH_HINT
        ) from None
    return LocalFile(path, site.label(key))


def _opened_by(session: Session, site: Site, key: str, reply: BaseHTTPResponse, count: int) -> Opened:
    if reply.status == 404:
        if site.is_known_to_have(key):
            # A chunk would otherwise read as fill values.
            raise PassingError("the server lists it, but answers 404 Not Found")
        return Opened(None)
    if reply.status == 416:
        raise PassingError("the server refuses a range that was not asked for")
    if is_part := _is_part(reply):
        count, size = _content_range(reply, 0, count)
        if len(head := _read(session, reply, count)) < count:
            raise PassingError("the reply was cut short")
    else:
        count = max(count, _SMALL_FILE_BYTES)
        size = len(head := _read(session, reply, count + 1))
    if site.sends_pages and "html" in reply.headers.get("Content-Type", "") and _WEB_PAGE.match(head):
        return Opened(None, is_web_page=True)
    _require_plain(site.label(key), reply)
    if not is_part and size > count:
        copy = _download(session, site, key, reply, head)
        return Opened(_version(reply, copy.size), copy=copy)
    return Opened(_version(reply, size), head, has_ranges=is_part)


def open_object(session: Session, site: Site, key: str, count: int) -> Opened:
    """Learn whether it exists, its size and its version by asking for its first `count` bytes."""
    label = site.label(key)

    def ask(headers: dict[str, str]) -> Opened | None:
        with session.client.get(site, label, site.url(key), headers) as reply:
            # An empty file has no first byte. And an unmarked reply of just that length could be a part.
            is_unmarked = reply.status == 200 and not _is_part(reply) and reply.length_remaining == count
            if headers and (reply.status == 416 or is_unmarked):
                return None
            opened = _opened_by(session, site, key, reply, count)
            return opened._replace(server_time=_time(reply, "Date"), own_time=time.monotonic())

    def attempt() -> Opened:
        opened = ask({"Range": f"bytes=0-{count - 1}"}) or ask({})
        assert opened is not None
        return opened

    try:
        return session.client.retrying(label, attempt)
    except IsFolderError:
        return Opened(None, is_folder=True)


def fetch_range(
    session: Session, site: Site, key: str, version: Version, offset: int, buffer: memoryview
) -> None:
    label = site.label(key)

    def attempt(offset: int, buffer: memoryview) -> int:
        wanted = {"Range": f"bytes={offset}-{offset + len(buffer) - 1}"}
        with session.client.get(site, label, site.url(key), wanted) as reply:
            if reply.status in (404, 416):
                raise changed(label)
            if _is_part(reply):
                count, size = _content_range(reply, offset, len(buffer))
            else:
                count = size = reply.length_remaining or version.size
            if not version.agrees_with(_version(reply, size)):
                raise changed(label)
            _require_plain(label, reply)
            if offset and not _is_part(reply):
                raise PassingError("the server has stopped serving ranges")
            if _read_into(session, reply, buffer[:count]) < min(count, len(buffer)):
                raise PassingError("the reply was cut short")
            return count

    done = 0
    try:
        while done < len(buffer):
            done += session.client.retrying(label, lambda: attempt(offset + done, buffer[done:]))  # noqa: B023
    except IsFolderError:
        raise changed(label) from None


def fetch_document(session: Session, site: Site, label: str, url: str) -> bytes | None:
    """None if it is forbidden."""

    def attempt() -> bytes:
        with session.client.get(site, label, url, {}) as reply:
            return reply.read()

    try:
        return session.client.retrying(label, attempt)
    except (ForbiddenError, IsFolderError):
        return None
