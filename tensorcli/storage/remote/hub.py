"""Repositories on the Hugging Face hub. `huggingface_hub` gives the address, the token and the listing."""

import re
import socket
import ssl
import zlib
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from tensorcli.core.errors import TensorError, TransferError, missing_extra
from tensorcli.storage.remote.client import (
    Client,
    PassingError,
    is_passing,
    retry_after,
    stalled,
    status_text,
    system_error,
    untrusted,
)
from tensorcli.storage.remote.site import DEFAULT_TIMEOUT, Download, Listing, Site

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
    """In our own words, because the library's may quote a URL or a header."""
    if isinstance(error, errors.RevisionNotFoundError):
        return TransferError(f"{name.address}: there is no such revision", "Check the branch, tag or commit.")
    if isinstance(error, errors.HFValidationError):
        return TransferError(f"{name.address} is no name of a repository", "Write hf://OWNER/REPO.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return TransferError(f"{name.address}: HF_HUB_OFFLINE forbids asking the hub", "Unset it.")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if is_passing(status):
            return PassingError(f"the hub answers {status_text(status)}", retry_after(error.response.headers))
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
    return PassingError(f"the hub gives no usable answer ({type(error).__name__})")


@lru_cache(maxsize=4)
def _unpacked(paths: bytes) -> frozenset[str]:
    return frozenset(zlib.decompress(paths).decode().split("\0"))


class Repository(Site):
    """It stays at the commit that its revision meant at first, so all its files are of one moment."""

    access_hint = _ACCESS_HINT

    def __init__(self, name: RepositoryName, client: Client) -> None:
        self._name = name
        self.timeout = max(DEFAULT_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        api = HfApi(library_name="tensorcli")
        self._endpoint, timeout = api.endpoint, client.timeout_for(self)

        def ask() -> Any:
            try:
                return api.repo_info(
                    name.name,
                    revision=name.revision,
                    repo_type=name.kind,
                    timeout=timeout,
                    files_metadata=True,
                )
            # Which library's errors come through depends on the version of huggingface_hub.
            except Exception as error:
                raise _failure(name, error, timeout) from None

        found = client.retrying(name.address, ask)
        self._commit: str | None = found.sha or name.revision
        self._sizes: dict[str, int | None] | None = {
            file.rfilename: file.size for file in found.siblings or ()
        }

    @cached_property
    def _packed_paths(self) -> bytes:
        return zlib.compress("\0".join(self._sizes or ()).encode())

    def __getstate__(self) -> dict[str, Any]:
        # A worker only needs to know which files exist. That goes with each task, so it is kept small.
        return {**vars(self), "_sizes": None, "_packed_paths": self._packed_paths}

    def label(self, key: str) -> str:
        return self.child(self._name.address, key)

    def url(self, key: str) -> str:
        _, kind, name, _ = self._name
        return str(hf_hub_url(name, key, repo_type=kind, revision=self._commit, endpoint=self._endpoint))

    def credentials(self, url: str) -> dict[str, str]:
        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        return {"Authorization": f"Bearer {token}"} if token else {}

    def is_known_to_have(self, key: str) -> bool:
        return key in (_unpacked(self._packed_paths) if self._sizes is None else self._sizes)

    def listing(self, download: Download, key: str, page: str | None, *, is_deep: bool) -> Listing | None:
        if self._sizes is None:
            return None
        prefix = f"{key}/" if key else ""
        below = {path[len(prefix) :]: size for path, size in self._sizes.items() if path.startswith(prefix)}
        if is_deep:
            return Listing(below)
        return Listing(
            {path: size for path, size in below.items() if "/" not in path},
            frozenset(path.partition("/")[0] for path in below if "/" in path),
        )
