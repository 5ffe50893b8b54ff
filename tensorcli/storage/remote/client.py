"""One GET on a kept-alive connection: proxies, redirects, retries, and failures in the user's terms.

No error of urllib3 gets out of here, even as a cause, since its words quote the URL with its query.
"""

import math
import os
import random
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import TypeVar
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from tensorcli.core.errors import TransferError
from tensorcli.storage.remote.site import Site, basic_authorization, leads_into_folder

Result = TypeVar("Result")
Origin = tuple[str, str | None, int]

TIMEOUT_VARIABLE = "TENSORCLI_TIMEOUT"
ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60
_MAX_REDIRECTS = 10
_REMEMBERED_REDIRECTS = 4096
_ERROR_BODY_BYTES = 16 << 10
# What versions of OpenSSL make of an answer in plain HTTP.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
# A range of a compressed reply would be a range of other bytes.
_HEADERS = {"User-Agent": "tensorcli", "Accept-Encoding": "identity"}


class PassingError(Exception):
    """Worth another try, after at least `pause` seconds."""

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
    with suppress(exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0"))
    return 0


def stalled(label: str, seconds: float) -> TransferError:
    return TransferError(
        f"{label}: the transfer stalled, with nothing from the server for {seconds:g} s",
        f"Try again, or allow more seconds with {TIMEOUT_VARIABLE}.",
    )


def _origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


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


def _tls_context(certificates: str | None, variable: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=certificates)
    except OSError as error:
        reason = "it holds none" if isinstance(error, ssl.SSLError) else error.strerror
        raise TransferError(
            f"cannot read certificates from {certificates}: {reason}", f"Check {variable}."
        ) from None


def _timeout_setting() -> float | None:
    if not (text := os.environ.get(TIMEOUT_VARIABLE)):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise TransferError(f"{TIMEOUT_VARIABLE} is {text!r}", "Set it to a number of seconds.")


def _finish(reply: BaseHTTPResponse) -> bytes:
    """Give the connection back, and the start of what was unread. One with much left to read is closed."""
    rest = b""
    if not reply.closed and (reply.length_remaining or 0) <= _ERROR_BODY_BYTES:
        with suppress(exceptions.HTTPError, HTTPException, OSError):
            rest = reply.read(_ERROR_BODY_BYTES)
    reply.close()
    reply.release_conn()
    return rest


def receive_into(reply: BaseHTTPResponse, buffer: memoryview) -> int:
    """The next bytes of a reply that has not been read in another way. Gives their count, or 0 at its end.

    urllib3's `readinto` makes a copy, which slows a fast download. So this reads
    the standard library's reply that it wraps.
    """
    try:
        count: int = reply._fp.readinto(buffer)  # type: ignore[attr-defined]
    except OSError as error:
        raise exceptions.ProtocolError from error
    if reply.length_remaining is not None:
        reply.length_remaining -= count
        if not reply.length_remaining:
            reply.release_conn()
    return count


class Client:
    def __init__(self, connections: int) -> None:
        self.closed = threading.Event()
        self._connections, self._timeout = connections, _timeout_setting()
        self._lock = threading.Lock()
        self._pools: dict[tuple[Origin, str | None], urllib3.PoolManager] = {}
        self._answered: set[Origin] = set()
        # Where URLs have led, so that each range of a redirected file takes one request.
        self._redirects: dict[str, str] = {}

    def close(self) -> None:
        self.closed.set()
        with self._lock:
            for pool in self._pools.values():
                pool.clear()

    def timeout_for(self, site: Site) -> float:
        return self._timeout or site.timeout

    def retrying(self, label: str, attempt: Callable[[], Result]) -> Result:
        number = 0
        while True:
            try:
                return attempt()
            except PassingError as error:
                cause, pause = error.cause, error.pause
            if pause > _LONGEST_PAUSE_SECONDS:
                raise TransferError(f"{label}: {cause}, and asks for a wait of {pause:.0f} s", "Try then.")
            # Requests that failed together should not all come back together.
            pause = max(pause, FIRST_PAUSE_SECONDS * 2**number * random.uniform(0.7, 1.3))
            number += 1
            if number == ATTEMPTS or self.closed.wait(pause):
                raise TransferError(f"{label}: {cause}, in the last of {number} tries", "Try again later.")

    def _pool(self, url: str, site: Site) -> urllib3.PoolManager:
        key = (_origin(url), site.certificates)
        with self._lock:
            if key not in self._pools:
                self._pools[key] = self._new_pool(key[0], site)
            return self._pools[key]

    def _new_pool(self, origin: Origin, site: Site) -> urllib3.PoolManager:
        scheme, host, port = origin
        # One context for all connections, since loading the certificates is slow.
        context = _tls_context(site.certificates, site.certificates_variable) if scheme == "https" else None
        proxy = getproxies().get(scheme) or getproxies().get("all")
        if not proxy or proxy_bypass(f"{host}:{port}"):
            return urllib3.PoolManager(maxsize=self._connections, ssl_context=context)
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme.startswith("socks"):
            raise TransferError(
                f"the proxy for {host} is a SOCKS proxy, which tensorcli cannot use",
                f"Name an HTTP proxy in {scheme}_proxy, or put the host in no_proxy.",
            )
        login = {"Proxy-Authorization": basic_authorization(parts.username, parts.password)}
        return urllib3.ProxyManager(
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
            proxy_headers=login if parts.username else None,
            maxsize=self._connections,
            ssl_context=context,
        )

    def _send(self, site: Site, url: str, home: str, headers: Mapping[str, str]) -> BaseHTTPResponse:
        credentials = site.credentials(url) if _origin(url) == _origin(home) else {}
        reply = self._pool(url, site).urlopen(
            "GET",
            url,
            headers={**_HEADERS, **headers, **credentials},
            redirect=False,
            retries=False,
            timeout=self.timeout_for(site),
            preload_content=False,
            decode_content=False,
        )
        self._answered.add(_origin(url))
        return reply

    def _follow(self, site: Site, label: str, url: str, headers: Mapping[str, str]) -> BaseHTTPResponse:
        if remembered := self._redirects.get(url):
            reply = self._send(site, remembered, url, headers)
            if reply.status < 300:
                return reply
            # A redirect is often to a signed URL that expires. The first server gives a new one.
            _finish(reply)
            self._redirects.pop(url, None)
        target = url
        for _ in range(_MAX_REDIRECTS):
            reply = self._send(site, target, url, headers)
            if location := reply.get_redirect_location():
                _finish(reply)
                before, target = target, urljoin(target, location)
                if leads_into_folder(before, target):
                    raise IsFolderError
                if urlsplit(target).scheme not in ("http", "https"):
                    raise TransferError(f"{label} redirects to something that is not HTTP", "Check the URL.")
            elif corrected := site.corrected(url, reply):
                _finish(reply)
                target = url = corrected
            else:
                if target != url and reply.status < 300:
                    if len(self._redirects) >= _REMEMBERED_REDIRECTS:
                        self._redirects.clear()
                    self._redirects[url] = target
                return reply
        raise TransferError(f"{label} redirects more than {_MAX_REDIRECTS} times", "Check the URL.")

    @contextmanager
    def get(self, site: Site, label: str, url: str, headers: Mapping[str, str]) -> Iterator[BaseHTTPResponse]:
        """One try. The reply has the status 200, 206 or 416, or 404 if the object is absent."""
        try:
            reply = self._follow(site, label, url, headers)
        except (exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise self._failure(site, label, url, error) from None
        try:
            if reply.status not in (200, 206, 416):
                _refuse_unless_absent(site, label, reply)
            yield reply
        except (exceptions.HTTPError, HTTPException) as error:
            raise self._failure(site, label, url, error) from None
        finally:
            _finish(reply)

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
        if is_dropped or _origin(url) in self._answered:
            return PassingError(f"the connection to {server} failed ({reason or 'the reply was cut short'})")
        what = "cannot be found" if isinstance(inner, socket.gaierror) else "cannot be reached"
        return TransferError(
            f"{label}: {server} {what} ({reason or 'it refuses to connect'})",
            "Check the address, the network and the proxy variables.",
        )


def _refuse_unless_absent(site: Site, label: str, reply: BaseHTTPResponse) -> None:
    # Of an error's body only S3's one-word code is shown. The rest may repeat the request.
    code = re.search(rb"<Code>([A-Za-z]{1,40})</Code>", _finish(reply))
    if reply.status == 404 and not (code and code[1] == b"NoSuchBucket"):
        return
    cause = f"the server answers {status_text(reply.status)}" + (f" ({code[1].decode()})" if code else "")
    if is_passing(reply.status):
        raise PassingError(cause, retry_after(reply.headers))
    if reply.status in (401, 403):
        raise ForbiddenError(f"{label}: {cause}", site.access_hint)
    if reply.status == 404:
        raise TransferError(f"{label}: {cause}", "Check the bucket's name, and AWS_ENDPOINT_URL.")
    raise TransferError(f"{label}: {cause}", "Check the address, and that its credentials have not expired.")
