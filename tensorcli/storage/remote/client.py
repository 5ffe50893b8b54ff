"""One GET on a kept-alive connection: redirects, cookies, retries, and failures in the user's terms.

No error of urllib3 gets out of here, even as a cause, since its words quote the URL with its query.
"""

import math
import os
import random
import re
import socket
import ssl
import string
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException
from http.cookiejar import CookieJar
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import Request

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from tensorcli.core.errors import TransferError
from tensorcli.core.notes import note
from tensorcli.storage.remote.connections import ConnectionPools, Origin, origin_of
from tensorcli.storage.remote.site import Answer, Site, leads_into_folder

Result = TypeVar("Result")

TIMEOUT_VARIABLE = "TENSORCLI_TIMEOUT"
ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.25
# The hub counts requests in windows of five minutes.
_LONGEST_PAUSE_SECONDS = 5 * 60 + 5
_ANNOUNCED_PAUSE_SECONDS = 10
_MAX_REDIRECTS = 10
# A bucket may first name its region, and then a temporary host.
_MAX_CORRECTIONS = 2
_REMEMBERED_REDIRECTS = 4096
_ERROR_BODY_BYTES = 16 << 10
# The errors that versions of OpenSSL give when a server answers in plain HTTP.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
# A range of a compressed reply would be a range of other bytes.
_HEADERS = {"User-Agent": "tensorcli", "Accept-Encoding": "identity"}


class RetryableError(Exception):
    """A failure that is worth retrying, after at least `pause` seconds."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.cause, self.pause = cause, pause


class ForbiddenError(TransferError):
    """A 401 or a 403."""


class IsFolderError(Exception):
    """The server has said that the path is a folder."""


def status_text(status: int) -> str:
    with suppress(ValueError):
        return f"{status} {HTTPStatus(status).phrase}"
    return str(status)


def is_passing(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a refusal asks for. RateLimit lists quotas: `r` requests are left for `t` seconds."""
    with suppress(exceptions.InvalidHeader, KeyError):
        return urllib3.Retry().parse_retry_after(headers["Retry-After"])
    quotas = (
        dict(re.findall(r"; *([rt]) *= *([0-9]+)", each)) for each in headers.get("RateLimit", "").split(",")
    )
    # One more, since `t` is rounded down.
    return max(
        (float(quota["t"]) + 1 for quota in quotas if quota.get("r") == "0" and "t" in quota), default=0
    )


def stalled(label: str, seconds: float) -> TransferError:
    return TransferError(
        f"{label}: the transfer stalled, with nothing from the server for {seconds:g} s",
        f"Try again, or allow more seconds with {TIMEOUT_VARIABLE}.",
    )


def system_error(error: BaseException) -> OSError | None:
    """The operating system's error, from inside those that wrap it."""
    if isinstance(error, OSError):
        return error
    inner = (each for each in (*error.args, error.__cause__) if isinstance(each, BaseException))
    return next(filter(None, map(system_error, inner)), None)


def untrusted(label: str, server: str, error: ssl.SSLCertVerificationError, variable: str) -> TransferError:
    return TransferError(
        f"{label}: the certificate of {server} is not trusted ({error.verify_message.rstrip('.')})",
        f"If it has an authority of its own, name that one's certificate in {variable}.",
    )


def _timeout_setting() -> float | None:
    if not (text := os.environ.get(TIMEOUT_VARIABLE)):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise TransferError(f"{TIMEOUT_VARIABLE} is {text!r}", "Set it to a number of seconds.")


def _finish(reply: BaseHTTPResponse) -> bytes:
    """Return the connection to its pool, and give the start of the unread body. A long body closes it."""
    rest = b""
    if not reply.closed and (reply.length_remaining or 0) <= _ERROR_BODY_BYTES:
        with suppress(exceptions.HTTPError, HTTPException, OSError):
            rest = reply.read(_ERROR_BODY_BYTES)
    reply.close()
    reply.release_conn()
    return rest


def _redirect_target(label: str, answer: Answer) -> str | None:
    if not (location := answer.reply.get_redirect_location()):
        return None
    # Headers are read as Latin-1, so this escapes the very bytes that were sent, which are often UTF-8.
    target = urljoin(answer.url, quote(location, string.punctuation, "latin-1"))
    if leads_into_folder(answer.url, target):
        raise IsFolderError
    if urlsplit(target).scheme not in ("http", "https"):
        raise TransferError(f"{label} redirects to something that is not HTTP", "Check the URL.")
    return target


class _Link(NamedTuple):
    """The target that a URL redirected to."""

    # None if it serves only the range that it was asked for with.
    target: str | None
    is_on_another_server: bool
    # Held while a new one is asked for, so that all the ranges under way share that request.
    renewing: threading.Lock


class Client:
    def __init__(self, connections: int) -> None:
        self.closed = threading.Event()
        self._pools, self._timeout = ConnectionPools(connections), _timeout_setting()
        self._answered: set[Origin] = set()
        # So that each range of a redirected file takes one request.
        self._links: dict[str, _Link] = {}
        self._cookies: dict[Hashable, CookieJar] = {}
        self._announced_until = 0.0

    def close(self) -> None:
        self.closed.set()
        self._pools.close()

    def timeout_for(self, site: Site) -> float:
        return self._timeout or site.timeout

    def retrying(self, label: str, attempt: Callable[[], Result]) -> Result:
        number = 0
        while True:
            try:
                return attempt()
            except RetryableError as error:
                cause, pause = error.cause, error.pause
            if pause > _LONGEST_PAUSE_SECONDS:
                raise TransferError(f"{label}: {cause}, and asks for a wait of {pause:.0f} s", "Try then.")
            # Requests that failed together should not all come back together.
            pause = max(pause, FIRST_PAUSE_SECONDS * 2**number * random.uniform(0.7, 1.3))
            number += 1
            if number < ATTEMPTS:
                self._announce(f"{label}: {cause}", pause)
            if number == ATTEMPTS or self.closed.wait(pause):
                raise TransferError(f"{label}: {cause}, in the last of {number} tries", "Try again later.")

    def _announce(self, refusal: str, pause: float) -> None:
        """Tell the user about a long wait, which would look like a hang. Requests that share it tell once."""
        if pause >= _ANNOUNCED_PAUSE_SECONDS and (now := time.monotonic()) >= self._announced_until:
            self._announced_until = now + pause
            note(f"{refusal}, so tensorcli waits for {pause:.0f} s, as it asks")

    def _cookie_header(self, site: Site, url: str) -> dict[str, str]:
        if (jar := self._cookies.get(site.visitor)) is None:
            return {}
        jar.add_cookie_header(request := Request(url))
        return dict(request.header_items())

    def _send(self, site: Site, url: str, home: str, headers: Mapping[str, str]) -> Answer:
        credentials = site.credentials(url) if origin_of(url) == origin_of(home) else {}
        reply = self._pools.pool_for(url, site).urlopen(
            "GET",
            url,
            headers={**_HEADERS, **headers, **self._cookie_header(site, url), **credentials},
            redirect=False,
            retries=False,
            timeout=self.timeout_for(site),
            preload_content=False,
            decode_content=False,
        )
        self._answered.add(origin_of(url))
        if "Set-Cookie" in reply.headers:
            jar = self._cookies.setdefault(site.visitor, CookieJar())
            jar.extract_cookies(reply, Request(url))  # type: ignore[arg-type]
        return Answer(reply, url, url != home, _finish(reply) if reply.status >= 300 else b"")

    def _follow(
        self, site: Site, label: str, url: str, headers: Mapping[str, str], *, hides_range: bool = False
    ) -> Answer:
        """Follow redirects. With `hides_range` the first request has no range, so its target serves any
        range.
        """
        target, corrections = url, 0
        for _ in range(_MAX_REDIRECTS):
            is_hidden = hides_range and origin_of(target) == origin_of(url)
            answer = self._send(site, target, url, {} if is_hidden else headers)
            if corrections < _MAX_CORRECTIONS and (corrected := site.corrected(answer)):
                target = url = corrected
                corrections += 1
            elif redirect := _redirect_target(label, answer):
                target = redirect
            elif is_hidden and answer.reply.status < 300:
                # It has no link to give any more, and serves the file itself.
                _finish(answer.reply)
                self._links.pop(url, None)
                hides_range = False
            else:
                if answer.is_redirected and answer.reply.status < 300:
                    self._remember(url, target, is_bound=site.binds_links_to_ranges and not hides_range)
                return answer
        raise TransferError(f"{label} redirects more than {_MAX_REDIRECTS} times", "Check the URL.")

    def _remember(self, url: str, target: str, *, is_bound: bool) -> None:
        if len(self._links) >= _REMEMBERED_REDIRECTS:
            self._links.clear()
        is_elsewhere = origin_of(target) != origin_of(url)
        if not (is_bound and is_elsewhere):
            self._links[url] = _Link(target, is_elsewhere, threading.Lock())
        elif url not in self._links:
            self._links[url] = _Link(None, is_elsewhere, threading.Lock())

    def _through(self, link: _Link | None, site: Site, url: str, headers: Mapping[str, str]) -> Answer | None:
        """Request through a remembered redirect. None if that fails, as signed links do when they expire."""
        if link is None or link.target is None:
            return None
        answer = self._send(site, link.target, url, headers)
        return answer if answer.reply.status < 300 else None

    def _ask(self, site: Site, label: str, url: str, headers: Mapping[str, str]) -> Answer:
        if (link := self._links.get(url)) is None:
            return self._follow(site, label, url, headers)
        if answer := self._through(link, site, url, headers):
            return answer
        with link.renewing:
            if (newer := self._links.get(url)) is link:
                answer = self._follow(site, label, url, headers, hides_range=link.is_on_another_server)
                if not (answer.is_redirected and answer.reply.status == 403):
                    return answer
                newer = None
        return self._through(newer, site, url, headers) or self._follow(site, label, url, headers)

    @contextmanager
    def get(self, site: Site, label: str, url: str, headers: Mapping[str, str]) -> Iterator[Answer]:
        """One try. The reply has the status 200, 206 or 416, or 404 if the object is absent."""
        try:
            answer = self._ask(site, label, url, headers)
        except (exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise self._failure(site, label, url, error) from None
        try:
            if answer.reply.status not in (200, 206, 416):
                _refuse_unless_absent(site, label, answer)
            yield answer
        except (exceptions.HTTPError, HTTPException) as error:
            raise self._failure(site, label, url, error) from None
        finally:
            _finish(answer.reply)

    def _failure(self, site: Site, label: str, url: str, error: Exception) -> Exception:
        inner = system_error(error)
        server = "the proxy" if isinstance(error, exceptions.ProxyError) else "the server"
        if isinstance(inner, ssl.SSLCertVerificationError):
            return untrusted(label, server, inner, site.certificates_variable)
        if isinstance(inner, ssl.SSLError) and getattr(inner, "reason", None) in _NOT_TLS:
            return TransferError(f"{label}: {server} does not speak TLS", "Check its port, or use http://.")
        if isinstance(inner, TimeoutError) or isinstance(error, exceptions.ReadTimeoutError):
            return stalled(label, self.timeout_for(site))
        if isinstance(error, ValueError):
            return TransferError(
                f"{label}: the URL, its credentials or the proxy's address is malformed", "Check them."
            )
        reason = inner.strerror if inner is not None and inner.strerror else None
        is_dropped = isinstance(error, exceptions.ProtocolError | HTTPException)
        if is_dropped or origin_of(url) in self._answered:
            return RetryableError(
                f"the connection to {server} failed ({reason or 'the reply was cut short'})"
            )
        what = "cannot be found" if isinstance(inner, socket.gaierror) else "cannot be reached"
        return TransferError(
            f"{label}: {server} {what} ({reason or 'it refuses to connect'})",
            "Check the address, the network and the proxy variables.",
        )


def _refuse_unless_absent(site: Site, label: str, answer: Answer) -> None:
    # Of an error's body only S3's one-word code is shown. The rest may repeat the request.
    reply, code = answer.reply, re.search(rb"<Code>([A-Za-z]{1,40})</Code>", answer.refusal)
    if reply.status == 404 and not (code and code[1] == b"NoSuchBucket"):
        return
    cause = f"the server answers {status_text(reply.status)}" + (f" ({code[1].decode()})" if code else "")
    if is_passing(reply.status):
        raise RetryableError(cause, retry_after(reply.headers))
    if reply.status in (401, 403):
        raise ForbiddenError(f"{label}: {cause}", site.access_hint)
    if reply.status == 404:
        raise TransferError(f"{label}: {cause}", "Check the bucket's name, and AWS_ENDPOINT_URL.")
    raise TransferError(f"{label}: {cause}", "Check the address, and that its credentials have not expired.")
