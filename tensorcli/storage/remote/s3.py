"""S3 buckets. botocore finds the endpoint and the credentials, and signs each request."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from urllib3 import BaseHTTPResponse

from tensorcli.core.errors import TransferError, missing_extra
from tensorcli.storage.remote.site import Download, Listing, Site

try:
    import botocore.session
    from botocore import UNSIGNED
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
except ImportError as error:
    raise missing_extra("s3://", "s3") from error

_FINDING_CREDENTIALS = threading.Lock()


class Bucket(Site):
    """Its credentials do not pickle: a worker finds its own."""

    certificates_variable = "AWS_CA_BUNDLE"

    def __init__(self, name: str) -> None:
        self._name = name
        self._signer: tuple[Any] | None = None
        with self._asking_botocore():
            settings = botocore.session.Session()
            self.certificates = settings.get_config_variable("ca_bundle")
            self._move_to(settings, None)
            is_signed = self._keys(settings) is not None
        self.access_hint = (
            "Check the key, and that these AWS credentials may read and list the bucket."
            if is_signed
            else "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret."
        )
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

    def _move_to(self, settings: Any, region: str | None) -> None:
        client = settings.create_client("s3", region, config=Config(signature_version=UNSIGNED))
        url: str = client.generate_presigned_url("get_object", {"Bucket": self._name, "Key": "k"})
        self._base = url.partition("?")[0].removesuffix("k")
        self._region = client.meta.region_name.replace("aws-global", "us-east-1")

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
            request = AWSRequest("GET", url)
            # Temporary credentials are renewed here when they near their end.
            S3SigV4Auth(keys.get_frozen_credentials(), "s3", self._region).add_auth(request)
        return dict(request.headers.items())

    def corrected(self, url: str, reply: BaseHTTPResponse) -> str | None:
        region = reply.headers.get("x-amz-bucket-region", "")
        if reply.status not in (301, 400) or region in ("", self._region) or not url.startswith(self._base):
            return None
        rest = url.removeprefix(self._base)
        with self._asking_botocore():
            self._move_to(botocore.session.Session(), region)
        return self._base + rest

    def listing(self, download: Download, key: str, page: str | None, *, is_deep: bool) -> Listing | None:
        prefix = f"{key}/" if key else ""
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        query |= {} if is_deep else {"delimiter": "/"}
        query |= {"continuation-token": page} if page else {}
        if (document := download(f"{self._base}?{urlencode(query, quote_via=quote)}")) is None:
            return None
        try:
            return _parse_listing(ElementTree.fromstring(document), prefix)
        except (ElementTree.ParseError, ValueError):
            raise TransferError(
                f"{self.label(key)}: the server's answer is no S3 listing", "Check AWS_ENDPOINT_URL."
            ) from None


def _parse_listing(root: ElementTree.Element, prefix: str) -> Listing:
    is_cut_short = root.findtext("{*}IsTruncated") == "true"
    next_page = root.findtext("{*}NextContinuationToken") if is_cut_short else None
    if not root.tag.endswith("ListBucketResult") or (is_cut_short and not next_page):
        raise ValueError
    # Not every server heeds the request to escape its keys.
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str

    def name(entry: ElementTree.Element, tag: str) -> str:
        key: str = decode(entry.findtext(tag, ""))
        return key[len(prefix) :] if key.startswith(prefix) else ""

    files = {name(each, "{*}Key"): int(each.findtext("{*}Size", "")) for each in root.findall("{*}Contents")}
    folders = {name(each, "{*}Prefix").removesuffix("/") for each in root.findall("{*}CommonPrefixes")}
    # Consoles make an empty object that ends in a slash, to stand for a folder.
    return Listing(
        {key: size for key, size in files.items() if key and not key.endswith("/")},
        frozenset(folders - {"", ".", ".."}),
        next_page,
    )
