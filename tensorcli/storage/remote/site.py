"""What differs between kinds of server: the URL of an object, its credentials, and how to list."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from tensorcli.core.urls import reveal

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

# Seconds of silence from a server that count as a stall.
DEFAULT_TIMEOUT = 30.0


class ListingPage(NamedTuple):
    """One page of what is in a folder."""

    # The size of each file, where the server tells it.
    files: Mapping[str, int | None]
    folders: frozenset[str] = frozenset()
    # What asks for the next page, if there is one.
    next_page: str | None = None
    # Keys in it that no path can name, such as those with two slashes in a row.
    nameless: tuple[str, ...] = ()


class Answer(NamedTuple):
    reply: "BaseHTTPResponse"
    # Where it came from. It may have secrets.
    url: str
    is_redirected: bool
    # The start of the body, if the status is 300 or more.
    refusal: bytes


class Download(Protocol):
    def __call__(self, url: str, /) -> tuple[bytes | None, Mapping[str, str]]:
        """A small document of a site, or None for a 404; and the reply's headers."""


class Site(ABC):
    """A server, a bucket or a repository. A key is a path in it, with no slash at either end. It pickles."""

    timeout = DEFAULT_TIMEOUT
    # A file of certificates to trust in place of the system's.
    certificates: str | None = None
    # The variable that names such a file.
    certificates_variable = "SSL_CERT_FILE"
    # What to do about a 401 or a 403.
    access_hint: str
    # Why a folder has no listing.
    listing_hint = ""
    # Whether it may send an HTML page, such as a folder's index or a login form, in place of a file.
    sends_pages = False
    # Whether a link that it redirects to may serve only the range that the request had.
    binds_links_to_ranges = False
    # Whether its files never change, so that one that is listed must be there.
    is_frozen = False
    # Sites with the same value here share their cookies.
    visitor: Hashable = None

    @abstractmethod
    def label(self, key: str) -> str:
        """The address to show, which has no secret."""

    @abstractmethod
    def url(self, key: str) -> str:
        """The URL to ask for. It may have secrets."""

    @abstractmethod
    def credentials(self, url: str) -> dict[str, str]:
        """The headers that authorize a GET. They are asked for only where `url` is on the site's own host."""

    def child(self, key: str, name: str) -> str:
        return f"{key}/{name}" if key and name else key or name

    def listing(self, download: Download, key: str, page: str | None, *, is_deep: bool) -> ListingPage | None:
        """None if the site cannot list. A deep listing has the files of all levels, and no folders."""
        return None

    def corrected(self, answer: Answer) -> str | None:
        """The URL to retry with, if a refusal has told the site a better one, such as another region's."""
        return None


def basic_authorization(user: str | None, password: str | None) -> str:
    pair = b":".join(unquote_to_bytes(part or "") for part in (user, password))
    return f"Basic {base64.b64encode(pair).decode()}"


class WebSite(Site):
    """A plain web server. Keys keep their escapes, and a file's neighbours get its password and query."""

    listing_hint = "HTTP has no listings. Name a file or an array in it, or consolidate a Zarr store."
    sends_pages = True

    def __init__(self, address: str) -> None:
        shown, real = urlsplit(address), urlsplit(reveal(address))
        self._shown = (f"{shown.scheme}://{shown.netloc}/", f"?{shown.query}" if shown.query else "")
        host = real.netloc.rpartition("@")[2]
        self._real = (f"{real.scheme}://{host}/", f"?{real.query}" if real.query else "")
        self._login = basic_authorization(real.username, real.password) if "@" in real.netloc else None
        self.visitor = (self._real, self._login)
        self.access_hint = "Check the URL and its password. A signed URL may have expired."
        if real.query:
            self.access_hint += " In its query, write a colon as %3A."

    def label(self, key: str) -> str:
        return key.join(self._shown)

    def url(self, key: str) -> str:
        return key.join(self._real)

    def credentials(self, url: str) -> dict[str, str]:
        return {"Authorization": self._login} if self._login else {}

    def child(self, key: str, name: str) -> str:
        return super().child(key, quote(name, errors="surrogateescape"))


def leads_into_folder(url: str, target: str) -> bool:
    """Whether a redirect only adds a slash, which is how web servers say that a path is a folder."""
    return unquote(urlsplit(target).path) == unquote(urlsplit(url).path) + "/"
