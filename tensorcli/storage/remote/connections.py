"""Kept-alive connections to each server, directly or through its proxy."""

import http.client
import ipaddress
import ssl
import threading
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from tensorcli.core.errors import TransferError
from tensorcli.storage.remote.site import Site, basic_authorization

Origin = tuple[str, str | None, int]


class _KeepsReply:
    """Keeps the standard library's latest reply, which urllib3 wraps. botocore uses the same two hooks."""

    def response_class(self, *arguments: Any, **keywords: Any) -> http.client.HTTPResponse:
        self.plain_reply = http.client.HTTPResponse(*arguments, **keywords)
        return self.plain_reply


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = type("PlainConnection", (_KeepsReply, HTTPConnection), {})


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = type("SecureConnection", (_KeepsReply, HTTPSConnection), {})


def receive_into(reply: urllib3.BaseHTTPResponse, buffer: memoryview) -> int:
    """The next bytes of a reply that has not been read in another way. Gives their count, or 0 at its end.

    urllib3's own `readinto` makes a copy, which slows a fast download by up to a fifth.
    """
    if reply.connection is None:
        return 0
    try:
        count = cast(_KeepsReply, reply.connection).plain_reply.readinto(buffer)
    except OSError as error:
        raise urllib3.exceptions.ProtocolError from error
    if reply.length_remaining is not None:
        reply.length_remaining -= count
        if not reply.length_remaining:
            reply.release_conn()
    return count


def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _tls_context(certificates: str | None, variable: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=certificates)
    except OSError as error:
        reason = "it holds none" if isinstance(error, ssl.SSLError) else error.strerror
        raise TransferError(
            f"cannot read certificates from {certificates}: {reason}", f"Check {variable}."
        ) from None


def _is_in_networks(host: str, networks: str) -> bool:
    """urllib knows only names in no_proxy, and not networks such as 10.0.0.0/8."""
    for network in networks.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False


def _proxy_for(origin: Origin) -> str | None:
    (scheme, host, port), proxies = origin, getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}") or _is_in_networks(host or "", proxies.get("no", "")):
        return None
    return proxy


class ConnectionPools:
    def __init__(self, connections: int) -> None:
        self._connections = connections
        self._lock = threading.Lock()
        self._pools: dict[tuple[Origin, str | None], urllib3.PoolManager] = {}

    def close(self) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.clear()

    def pool_for(self, url: str, site: Site) -> urllib3.PoolManager:
        key = (origin_of(url), site.certificates)
        with self._lock:
            if key not in self._pools:
                self._pools[key] = self._new_pool(key[0], site)
                self._pools[key].pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}
            return self._pools[key]

    def _new_pool(self, origin: Origin, site: Site) -> urllib3.PoolManager:
        scheme, host, _ = origin
        # One context for all connections, since loading the certificates is slow.
        context = _tls_context(site.certificates, site.certificates_variable) if scheme == "https" else None
        if (proxy := _proxy_for(origin)) is None:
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
