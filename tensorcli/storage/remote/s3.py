"""S3 buckets. botocore finds the endpoint and the credentials, and signs each request."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

from tensorcli.core.errors import TransferError, missing_extra
from tensorcli.storage.remote.client import ForbiddenError
from tensorcli.storage.remote.site import Answer, Download, ListingPage, Site

try:
    import botocore.session
    from botocore import UNSIGNED
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
except ImportError as error:
    raise missing_extra("s3://", "s3") from error

_PAYER_VARIABLE = "AWS_REQUEST_PAYER"
_FINDING_CREDENTIALS = threading.Lock()
_REGION = r"[a-z]+(?:-[a-z]+)+-[0-9]+"
# The ways in which the body of an error names the bucket's region.
_REGION_IN_ERROR = re.compile(
    r"<Region>([a-z0-9-]+)</Region>"
    rf"|<Endpoint>[^<]*s3[.-]({_REGION})\.amazonaws"
    rf"|The ({_REGION}) location constraint"
)


class _Endpoint(NamedTuple):
    # What a key is added to.
    base: str
    region: str


class _UnsentError(Exception):
    """Has the URL of a request that botocore was about to send."""


def _stop_with_url(params: dict[str, Any], **others: Any) -> NoReturn:
    raise _UnsentError(params["url"])


def _region_named_by(answer: Answer) -> str | None:
    if region := answer.reply.headers.get("x-amz-bucket-region"):
        return region
    found = _REGION_IN_ERROR.search(answer.refusal.decode("latin-1"))
    return next(filter(None, found.groups())) if found else None


def _temporary_host(answer: Answer) -> str | None:
    """Where S3 sends the same request for now, as it does for a new bucket. It must be signed again."""
    headers = answer.reply.headers
    is_from_s3 = b"<Code>TemporaryRedirect<" in answer.refusal or "x-amz-bucket-region" in headers
    if answer.reply.status != 307 or not is_from_s3:
        return None
    old, new = urlsplit(answer.url), urlsplit(target := headers.get("Location", ""))
    hosts = {old.hostname or "", new.hostname or ""}
    is_same_service = len(hosts) == 1 or all(re.search(r"\.amazonaws\.com(\.cn)?$", host) for host in hosts)
    # A link with a signature of its own is refused if the request has one too.
    is_signed = "signature=" in new.query.lower()
    return target if is_same_service and old.scheme == new.scheme and not is_signed else None


def _payer_headers() -> dict[str, str]:
    """The header for requester-pays buckets. It costs the user money, so it is sent only on request."""
    if (payer := os.environ.get(_PAYER_VARIABLE, "").lower()) in ("", "false"):
        return {}
    # GDAL and obstore read this variable too, and each has its own word.
    if payer not in ("requester", "true"):
        raise TransferError(f"{_PAYER_VARIABLE} is {payer!r}", "Set it to requester, or unset it.")
    return {"x-amz-request-payer": "requester"}


class Bucket(Site):
    """An S3 bucket. Its credentials are not pickled: a worker finds its own."""

    certificates_variable = "AWS_CA_BUNDLE"

    def __init__(self, name: str) -> None:
        self._name, self._payer = name, _payer_headers()
        self._signer: tuple[Any] | None = None
        with self._asking_botocore():
            settings = botocore.session.Session()
            self.certificates = settings.get_config_variable("ca_bundle")
            # The last is the present one. Requests that are under way may have gone to the others.
            self._endpoints = [self._endpoint_in(settings, None)]
            is_signed = self._keys(settings) is not None
        self.access_hint = (
            "Check the key, and that these AWS credentials may read and list the bucket."
            if is_signed
            else "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret."
        )
        if is_signed and not self._payer:
            self.access_hint += f" If its readers pay, set {_PAYER_VARIABLE}=requester."
        self.listing_hint = f"The bucket refuses it. {self.access_hint}"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_signer": None}

    @contextmanager
    def _asking_botocore(self) -> Iterator[None]:
        try:
            yield
        except ParamValidationError:
            raise TransferError(f"{self._name!r} is no name of a bucket", "Write s3://BUCKET/KEY.") from None
        except (BotoCoreError, ClientError, ValueError, OSError) as error:
            # Its own words may quote what a credential helper printed, or a line of a file of keys.
            raise TransferError(
                f"s3://{self._name}: the AWS settings cannot be used ({type(error).__name__})",
                "Check the AWS_* variables and ~/.aws, as with: aws configure list",
            ) from None

    def _endpoint_in(self, settings: Any, region: str | None) -> _Endpoint:
        """The endpoint for a region. A presigned URL would use the global host, which newer regions lack."""
        client = settings.create_client("s3", region, config=Config(signature_version=UNSIGNED))
        client.meta.events.register("before-call.s3.GetObject", _stop_with_url)
        try:
            client.get_object(Bucket=self._name, Key="k")
        except _UnsentError as unsent:
            base = unsent.args[0].removesuffix("k")
        return _Endpoint(base, client.meta.region_name.replace("aws-global", "us-east-1"))

    @property
    def _base(self) -> str:
        return self._endpoints[-1].base

    def _keys(self, settings: Any = None) -> Any:
        with _FINDING_CREDENTIALS:
            if self._signer is None:
                self._signer = ((settings or botocore.session.Session()).get_credentials(),)
        return self._signer[0]

    def label(self, key: str) -> str:
        return f"s3://{self._name}/{key}".removesuffix("/")

    def url(self, key: str) -> str:
        return self._base + quote(key, "/~", errors="surrogateescape")

    def credentials(self, url: str) -> dict[str, str]:
        with self._asking_botocore():
            if (keys := self._keys()) is None:
                return {}
            request = AWSRequest("GET", url, dict(self._payer))
            # Temporary credentials are renewed here when they near their end.
            S3SigV4Auth(keys.get_frozen_credentials(), "s3", self._endpoints[-1].region).add_auth(request)
        return dict(request.headers.items())

    def corrected(self, answer: Answer) -> str | None:
        if answer.is_redirected or answer.reply.status not in (301, 307, 400):
            return None
        if (region := _region_named_by(answer)) and region != self._endpoints[-1].region:
            with self._asking_botocore():
                self._endpoints.append(self._endpoint_in(botocore.session.Session(), region))
        if answer.reply.status == 307:
            return _temporary_host(answer)
        base = next((base for base, _ in self._endpoints if answer.url.startswith(base)), None)
        return self._base + answer.url.removeprefix(base) if region and base else None

    def listing(self, download: Download, key: str, page: str | None, *, is_deep: bool) -> ListingPage | None:
        prefix = f"{key}/" if key else ""
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        query |= {} if is_deep else {"delimiter": "/"}
        query |= {"continuation-token": page} if page else {}
        try:
            document, _ = download(f"{self._base}?{urlencode(query, quote_via=quote)}")
            return _parse_listing(ElementTree.fromstring(document or b""), prefix)
        except ForbiddenError:
            return None
        except (ElementTree.ParseError, ValueError):
            raise TransferError(
                f"{self.label(key)}: the server's answer is no S3 listing", "Check AWS_ENDPOINT_URL."
            ) from None


def _parse_listing(root: ElementTree.Element, prefix: str) -> ListingPage:
    is_cut_short = root.findtext("{*}IsTruncated") == "true"
    next_page = root.findtext("{*}NextContinuationToken") if is_cut_short else None
    if not root.tag.endswith("ListBucketResult") or (is_cut_short and not next_page):
        raise ValueError
    # Not every server heeds the request to escape its keys.
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str

    def entries(kind: str, tag: str) -> Iterator[tuple[str, ElementTree.Element]]:
        for entry in root.findall(kind):
            if (key := decode(entry.findtext(tag, ""))).startswith(prefix):
                yield key[len(prefix) :], entry

    sizes = {name: int(entry.findtext("{*}Size", "")) for name, entry in entries("{*}Contents", "{*}Key")}
    files = {name: size for name, size in sizes.items() if name and not name.endswith("/")}
    folders = {name.removesuffix("/") for name, _ in entries("{*}CommonPrefixes", "{*}Prefix") if name}
    nameless = [f"{prefix}{name}/" for name in sorted(folders & {"", ".", ".."})]
    # Consoles make an object that ends in a slash, to stand for a folder. It is empty, or one line end.
    if sizes.get("", 0) > 1:
        nameless.append(prefix)
    return ListingPage(files, frozenset(folders - {"", ".", ".."}), next_page, tuple(nameless))
