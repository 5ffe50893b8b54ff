"""The two requests for an object, which run on the session's threads: the first one, and any later range."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from urllib3 import BaseHTTPResponse

from tensorcli.core.disk import SCRATCH_HINT
from tensorcli.core.errors import TransferError
from tensorcli.core.notes import note
from tensorcli.storage.local import LocalFile
from tensorcli.storage.remote.client import IsFolderError, RetryableError
from tensorcli.storage.remote.connections import receive_into
from tensorcli.storage.remote.session import Session
from tensorcli.storage.remote.site import Answer, Site

# Progress is told, and a stop is noticed, after each so many bytes.
_STEP_BYTES = 256 << 10
# A file that comes whole though a part was asked for stays in memory up to this size.
_SMALL_FILE_BYTES = 256 << 10
_WEB_PAGE = re.compile(rb"\s*(<!doctype html|<html)", re.I)


class Version(NamedTuple):
    """What identifies one version of an object's contents."""

    size: int
    tag: str | None
    modified: float | None

    def agrees_with(self, other: "Version") -> bool:
        if self.tag and other.tag:
            return (self.size, self.tag) == (other.size, other.tag)
        return self.size == other.size and (
            self.modified == other.modified or None in (self.modified, other.modified)
        )


class FirstReply(NamedTuple):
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
    # The host and path that answered 404, if a redirect led there.
    dead_end: str | None = None


def changed(label: str) -> TransferError:
    return TransferError(
        f"{label} changed on the server while it was being read", "Run the command again when it is at rest."
    )


def lost(label: str) -> TransferError:
    return TransferError(
        f"{label}: the server redirects it to a place that answers 404 Not Found",
        "Check the address. If it is right, the server has lost the file.",
    )


def _time(reply: BaseHTTPResponse, header: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(reply.headers.get(header, "")).timestamp()
    return None


def _server_time(reply: BaseHTTPResponse) -> float | None:
    """A cache repeats the Date of the reply that it stored. Age tells the whole seconds since then."""
    date, age = _time(reply, "Date"), re.match(r"[0-9]+", reply.headers.get("Age", ""))
    if date is None or age is None:
        return date
    # Some caches renew the Date as well, so the sum would lie in the future.
    return max(date, min(date + float(age[0]) + 1, time.time()))


def _version(reply: BaseHTTPResponse, size: int) -> Version:
    tag = reply.headers.get("ETag", "").removeprefix("W/").strip('"')
    return Version(size, tag or None, _time(reply, "Last-Modified"))


def _require_plain(label: str, reply: BaseHTTPResponse) -> None:
    """Refuse a compressed reply. A raw file has no signature, so those bytes would be taken for values."""
    if found := re.search("gzip|deflate|zstd|compress|br", reply.headers.get("Content-Encoding", "").lower()):
        raise TransferError(
            f"{label}: the server sends it only compressed (Content-Encoding: {found[0]})",
            "Download it first, as with: curl --compressed -O",
        )


def _is_part(reply: BaseHTTPResponse) -> bool:
    # rclone's S3 server sends a range with the status 200.
    return reply.status == 206 or (reply.status == 200 and "Content-Range" in reply.headers)


def _content_range(reply: BaseHTTPResponse, start: int, most: int) -> tuple[int, int | None]:
    """How many bytes the reply has, which may be fewer than asked for; and the object's size, if told."""
    stated = reply.headers.get("Content-Range", "").strip().lower()
    if found := re.fullmatch(r"bytes ([0-9]+)-([0-9]+)/([0-9]+|\*)", stated):
        first, last, size = int(found[1]), int(found[2]), None if found[3] == "*" else int(found[3])
        count, is_inside = last + 1 - first, size is None or last < size
        if first == start and 0 < count <= most and is_inside and reply.length_remaining in (None, count):
            return count, size
    raise RetryableError("the server sends another range than was asked for")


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


def _absent(answer: Answer) -> FirstReply:
    place = urlsplit(answer.url)
    return FirstReply(
        None, dead_end=f"{place.hostname}{unquote(place.path)}" if answer.is_redirected else None
    )


def _opened_by(
    session: Session, site: Site, key: str, reply: BaseHTTPResponse, count: int, *, has_ranges: bool
) -> FirstReply:
    """`has_ranges` is what an earlier reply has shown."""
    if reply.status == 416:
        raise RetryableError("the server refuses a range that was not asked for")
    size = reply.length_remaining if has_ranges else None
    if _is_part(reply):
        count, size = _content_range(reply, 0, count)
    if size is None:
        count = max(count, _SMALL_FILE_BYTES)
        head = _read(session, reply, count + 1)
    elif len(head := _read(session, reply, count)) < min(count, size):
        raise RetryableError("the reply was cut short")
    if site.sends_pages and "html" in reply.headers.get("Content-Type", "") and _WEB_PAGE.match(head):
        return FirstReply(None, is_web_page=True)
    _require_plain(site.label(key), reply)
    if size is not None:
        return FirstReply(_version(reply, size), head, has_ranges=True)
    if len(head) > count:
        copy = _download(session, site, key, reply, head)
        return FirstReply(_version(reply, copy.size), copy=copy)
    return FirstReply(_version(reply, len(head)), head)


def open_object(session: Session, site: Site, key: str, count: int) -> FirstReply:
    """Learn whether it exists, its size and its version by asking for its first `count` bytes."""
    label = site.label(key)

    def opened_by(answer: Answer, *, has_ranges: bool = False) -> FirstReply:
        if answer.reply.status == 404:
            opened = _absent(answer)
        else:
            opened = _opened_by(session, site, key, answer.reply, count, has_ranges=has_ranges)
        return opened._replace(server_time=_server_time(answer.reply), own_time=time.monotonic())

    def attempt() -> FirstReply:
        with session.client.get(site, label, site.url(key), {"Range": f"bytes=0-{count - 1}"}) as answer:
            reply = answer.reply
            has_ranges = _is_part(reply)
            # An empty file has no first byte. And an unmarked reply of just that length could be a part.
            is_unmarked = reply.status == 200 and not has_ranges and reply.length_remaining == count
            lacks_size = has_ranges and _content_range(reply, 0, count)[1] is None
            if not (reply.status == 416 or is_unmarked or lacks_size):
                return opened_by(answer)
        with session.client.get(site, label, site.url(key), {}) as answer:
            if _is_part(answer.reply) and _content_range(answer.reply, 0, count)[1] is None:
                raise RetryableError("the server does not tell the size")
            return opened_by(answer, has_ranges=has_ranges)

    try:
        return session.client.retrying(label, attempt)
    except IsFolderError:
        return FirstReply(None, is_folder=True)


def fetch_range(
    session: Session, site: Site, key: str, version: Version, offset: int, buffer: memoryview
) -> None:
    label = site.label(key)

    def attempt(offset: int, buffer: memoryview) -> int:
        wanted = {"Range": f"bytes={offset}-{offset + len(buffer) - 1}"}
        with session.client.get(site, label, site.url(key), wanted) as (reply, *_):
            if reply.status in (404, 416):
                raise changed(label)
            if _is_part(reply):
                count, size = _content_range(reply, offset, len(buffer))
            else:
                count = size = reply.length_remaining or version.size
            if not version.agrees_with(_version(reply, version.size if size is None else size)):
                raise changed(label)
            _require_plain(label, reply)
            if offset and not _is_part(reply):
                raise RetryableError("the server has stopped serving ranges")
            if _read_into(session, reply, buffer[:count]) < min(count, len(buffer)):
                raise RetryableError("the reply was cut short")
            return count

    done = 0
    try:
        while done < len(buffer):
            done += session.client.retrying(label, lambda: attempt(offset + done, buffer[done:]))  # noqa: B023
    except IsFolderError:
        raise changed(label) from None


def fetch_document(
    session: Session, site: Site, label: str, url: str
) -> tuple[bytes | None, Mapping[str, str]]:
    def attempt() -> tuple[bytes | None, Mapping[str, str]]:
        with session.client.get(site, label, url, {}) as (reply, *_):
            return None if reply.status == 404 else reply.read(), reply.headers

    try:
        return session.client.retrying(label, attempt)
    except IsFolderError:
        return None, {}
