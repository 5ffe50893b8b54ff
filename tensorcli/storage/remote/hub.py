"""Repositories on the Hugging Face hub. `huggingface_hub` gives the address, the token and the commit."""

import json
import re
import socket
import ssl
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from tensorcli.core.errors import TensorError, TransferError, missing_extra
from tensorcli.storage.remote.client import (
    Client,
    RetryableError,
    is_passing,
    retry_after,
    stalled,
    status_text,
    system_error,
    untrusted,
)
from tensorcli.storage.remote.site import DEFAULT_TIMEOUT, Download, ListingPage, Site

try:
    from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_url
except ImportError as error:
    raise missing_extra("hf://", "hub") from error

_ADDRESS = re.compile(
    r"hf://(?:(dataset|space|model)s/)?([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?=/|$)", re.I
)
_ACCESS_HINT = "If it is private or gated, get access on the hub, and set HF_TOKEN or run: hf auth login"


class RepositoryName(NamedTuple):
    address: str
    kind: str
    name: str
    revision: str | None


def split_hub_address(address: str) -> tuple[RepositoryName, str]:
    """The repository, and the path in it."""
    if (found := _ADDRESS.match(address)) is None:
        raise TensorError(f"{address} names no repository", "Write hf://OWNER/REPO[@REVISION][/PATH].")
    name = RepositoryName(found[0], (found[1] or "model").lower(), found[2], found[3] and unquote(found[3]))
    return name, address[found.end() + 1 :]


def _failure(name: RepositoryName, error: Exception, timeout: float) -> Exception:
    """The error in our own words, because the library's may quote a URL or a header."""
    if isinstance(error, errors.RevisionNotFoundError):
        return TransferError(f"{name.address}: there is no such revision", "Check the branch, tag or commit.")
    if isinstance(error, errors.HFValidationError):
        return TransferError(f"{name.address} is no name of a repository", "Write hf://OWNER/REPO.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return TransferError(f"{name.address}: HF_HUB_OFFLINE forbids asking the hub", "Unset it.")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if is_passing(status):
            return RetryableError(
                f"the hub answers {status_text(status)}", retry_after(error.response.headers)
            )
        return TransferError(
            f"{name.address}: the hub has no such repository, or refuses it ({status_text(status)})",
            f"Check the name. {_ACCESS_HINT}",
        )
    if "Timeout" in type(error).__name__:
        return stalled(name.address, timeout)
    if isinstance(inner := system_error(error), ssl.SSLCertVerificationError):
        return untrusted(name.address, "the hub", inner, Site.certificates_variable)
    if isinstance(inner, socket.gaierror | ConnectionRefusedError):
        return TransferError(
            f"{name.address}: the hub cannot be reached ({inner.strerror})",
            "Check the network, HF_ENDPOINT and the proxy variables.",
        )
    if isinstance(error, UnicodeEncodeError):
        return TransferError(
            f"{name.address}: the token has a character that no token has", "Check HF_TOKEN."
        )
    return RetryableError(f"the hub gives no usable answer ({type(error).__name__})")


class _Page(NamedTuple):
    """One page of the hub's tree listing."""

    # By path. A folder has None.
    sizes: dict[str, int | None]
    next_query: str | None


def _listing_in(paths: Iterable[tuple[str, int | None]], key: str, is_deep: bool) -> ListingPage:
    prefix = f"{key}/" if key else ""
    below = {path[len(prefix) :]: size for path, size in paths if path.startswith(prefix)}
    files = {path: size for path, size in below.items() if size is not None and (is_deep or "/" not in path)}
    return ListingPage(
        files, frozenset(() if is_deep else (path.split("/")[0] for path in below.keys() - files))
    )


class Repository(Site):
    """A repository, pinned to the commit that its revision first meant, so that all its files match."""

    access_hint = _ACCESS_HINT
    binds_links_to_ranges = is_frozen = True

    def __init__(self, name: RepositoryName, client: Client) -> None:
        self._name = name
        self.timeout = max(DEFAULT_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        api = HfApi(library_name="tensorcli")
        self._endpoint, timeout = api.endpoint, client.timeout_for(self)

        def ask() -> Any:
            try:
                return api.repo_info(name.name, revision=name.revision, repo_type=name.kind, timeout=timeout)
            # Which library's errors come through depends on the version of huggingface_hub.
            except Exception as error:
                raise _failure(name, error, timeout) from None

        # The names that come with it may be cut short, so they are not used.
        self._commit: str = client.retrying(name.address, ask).sha or name.revision or "main"
        self._first_page: _Page | None = None
        self._folders = {""}

    def __getstate__(self) -> dict[str, Any]:
        # It is pickled with each task, and a worker seldom needs a listing.
        return {**vars(self), "_first_page": None, "_folders": {""}}

    def label(self, key: str) -> str:
        return self.child(self._name.address, key)

    def url(self, key: str) -> str:
        _, kind, name, _ = self._name
        return str(hf_hub_url(name, key, repo_type=kind, revision=self._commit, endpoint=self._endpoint))

    def credentials(self, url: str) -> dict[str, str]:
        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _page(self, download: Download, key: str, query: str | None, *, is_deep: bool) -> _Page:
        _, kind, name, _ = self._name
        tree = f"{self._endpoint}/api/{kind}s/{name}/tree/{quote(self._commit, '')}"
        url = self.child(tree, quote(key, "", errors="surrogateescape"))
        try:
            document, headers = download(f"{url}?{query or f'recursive={is_deep}&expand=False'}")
            if document is None and query is None and key not in self._folders:
                return _Page({}, None)
            sizes = {
                entry["path"]: int(entry["size"]) if entry["type"] == "file" else None
                for entry in json.loads(document or b"")
            }
        except (ValueError, LookupError, TypeError):
            raise TransferError(
                f"{self.label(key)}: the hub gives no usable listing", "Try again, or check HF_ENDPOINT."
            ) from None
        self._folders.update(path for path, size in sizes.items() if size is None)
        # Only the link's query is taken: a mirror may leave the hub's host in it, and the token goes along.
        link = re.search(r'<([^>]*)>[^,]*;\s*rel="?next\b', headers.get("Link", ""))
        return _Page(sizes, urlsplit(link[1]).query if link else None)

    def listing(self, download: Download, key: str, page: str | None, *, is_deep: bool) -> ListingPage:
        """The hub allows few requests, so one answers for every folder of a repository that fits a page."""
        found = self._first_page = self._first_page or self._page(download, "", None, is_deep=True)
        if found.next_query is not None:
            found = self._page(download, key, page, is_deep=is_deep)
        return _listing_in(found.sizes.items(), key, is_deep)._replace(next_page=found.next_query)
