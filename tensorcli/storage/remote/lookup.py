"""From a URL to the file or folder that is there."""

from urllib.parse import urlsplit

from tensorcli.core.address import normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import is_http
from tensorcli.storage.remote.folder import RemoteFolder
from tensorcli.storage.remote.session import Session
from tensorcli.storage.remote.site import Site, WebSite
from tensorcli.storage.source import ByteSource, Folder


def _site_and_key(session: Session, url: str) -> tuple[Site, str]:
    if is_http(url):
        try:
            return WebSite(url), urlsplit(url).path[1:]
        except ValueError:
            raise TensorError(f"{url} is no URL", "Check its host.") from None
    if url.lower().startswith("s3://"):
        from tensorcli.storage.remote.s3 import Bucket

        bucket, _, key = url[len("s3://") :].partition("/")
        return session.learn(("bucket", bucket), lambda: Bucket(bucket)), key
    from tensorcli.storage.remote.hub import Repository, split_hub_address

    name, key = split_hub_address(url)
    return session.learn(name, lambda: Repository(name, session.client)), normal_name(key)


def look_up(session: Session, url: str) -> ByteSource | Folder | None:
    site, typed = _site_and_key(session, url)
    key = typed.rstrip("/")
    folder = RemoteFolder(session, site, key)
    if key != typed or not key:
        # Without a listing, assume that the folder exists. A checkpoint in it can still be found by name.
        return folder if not folder.can_list or not key or folder.exists() else None
    above, _, name = key.rpartition("/")
    parent = RemoteFolder(session, site, above)
    if url.lower().startswith("hf://") or parent.is_listed:
        return parent.find(name)
    if key.lower().endswith(".zarr") and folder.exists():
        return folder
    return parent.try_name(key)
