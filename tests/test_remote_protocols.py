"""What RFC 9110 and 9111, and the documents of S3 and the hub, allow a server to do."""

import io
import os
import random
import re
import shutil
import threading
import time
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest

from tests import servers
from tests.remote_rigs import use_hub, use_s3
from tests.servers import Reply

pytest_plugins = ["tests.remote_rigs"]
pytestmark = [pytest.mark.usefixtures("isolated"), pytest.mark.slow]
zarr = pytest.importorskip("zarr")

VALUES = np.random.default_rng(3).integers(1, 1000, (128, 1024), np.int32)


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


GOOD, BAD = npy(np.ones(2)), npy(np.array([1, np.nan]))


def total(cli, address):
    return int(cli("reduce", address).out)


def names(cli, address):
    return sorted(each["name"] for each in cli.json("inspect", address)["tensors"])


def with_headers(reply, headers):
    return reply._replace(headers=(reply.headers or {}) | headers)


@pytest.fixture
def site(web):
    np.save("site/x.npy", VALUES)
    group = zarr.open_group("site/x.zarr", mode="w", zarr_format=2)
    group.create_array("t", data=VALUES, chunks=(64, 1024), attributes={"units": "K"})
    zarr.consolidate_metadata("site/x.zarr")
    return web


@pytest.fixture
def storage(site):
    with servers.files(Path("site").resolve()) as second:
        yield second


@pytest.fixture
def pauses(monkeypatch):
    """The long waits that were asked for. None is made."""
    asked, wait = [], threading.Event.wait

    def recorded(event, timeout=None):
        return asked.append(timeout) if timeout and timeout > 5 else wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", recorded)
    return asked


@pytest.mark.parametrize("code", [301, 302])
@pytest.mark.parametrize("name", ["1.0", ".zattrs", "x.npy"])
def test_a_redirect_to_a_404_is_no_absence(cli, site, code, name):
    site.fault = lambda request, _: request.path.endswith(name) and Reply(code, {"Location": "/gone"})
    address = f"{site.url}/x.npy" if name == "x.npy" else f"{site.url}/x.zarr:t"
    assert f"{name}: the server redirects it to a place that answers 404" in cli.fails("reduce", address)


@pytest.mark.parametrize("knows_its_files", [True, False])
def test_unwritten_chunks_behind_a_server_that_redirects(cli, site, storage, knows_its_files):
    def redirecting(request, respond):
        if knows_its_files and respond(request).status == 404:
            return Reply(404)
        return Reply(302, {"Location": storage.url + request.target})

    site.fault = redirecting
    os.remove("site/x.zarr/t/0.0")
    assert total(cli, f"{site.url}/x.zarr:t") == VALUES[64:].sum()
    if knows_its_files:
        storage.fault = lambda request, respond: request.path.endswith("1.0") and Reply(404)
        assert "redirects it to a place" in cli.fails("reduce", f"{site.url}/x.zarr:t")


def test_an_array_that_only_the_consolidated_metadata_has(cli, site):
    zarr.open_group("site/x.zarr", use_consolidated=False).create_array("u", data=VALUES[0])
    zarr.consolidate_metadata("site/x.zarr")
    shutil.rmtree("site/x.zarr/t")
    outcome = cli("check", f"{site.url}/x.zarr", code=2)
    assert "lists t, but the server does not have it" in outcome.out + outcome.err


def test_metadata_from_a_cache_does_not_make_a_chunk_new(cli, site):
    def cached(request, respond):
        stored = {"Date": formatdate(time.time() - 600, usegmt=True), "Age": "600"}
        return "/.z" in request.path and with_headers(respond(request), stored)

    site.fault = cached
    assert total(cli, f"{site.url}/x.zarr:t") == VALUES.sum()


def test_a_cache_that_renews_the_date_does_not_hide_a_new_chunk(cli, site):
    def rewritten_meanwhile(request, respond):
        later = formatdate(time.time() + 60, usegmt=True)
        headers = {"Date": later, "Last-Modified": later} if request.path.endswith("1.0") else {"Age": "600"}
        return with_headers(respond(request), headers)

    site.fault = rewritten_meanwhile
    assert "changed on the server" in cli.fails("reduce", f"{site.url}/x.zarr:t")


@pytest.mark.parametrize("path", ["x.npy", "x.zarr:t"])
def test_ranges_that_leave_the_size_out(cli, site, path):
    def without_size(request, respond):
        if (reply := respond(request)).status == 206:
            reply.headers["Content-Range"] = re.sub("/.*", "/*", reply.headers["Content-Range"])
        return reply

    site.fault = without_size
    outcome = cli("reduce", f"{site.url}/{path}")
    assert int(outcome.out) == VALUES.sum() and not outcome.err


def test_a_redirect_that_sets_a_cookie(cli, site):
    def asking_for_a_cookie(request, respond):
        if request.headers["Cookie"] != f"user={request.query}":
            assert request.headers["Cookie"] is None
            return Reply(302, {"Location": request.target, "Set-Cookie": f"user={request.query}; Path=/"})
        return None

    site.fault = asking_for_a_cookie
    cli("diff", f"{site.url}/x.npy?one", f"{site.url}/x.zarr?two:t")


def test_a_cookie_stays_in_its_path(cli, site):
    site.fault = lambda request, respond: (
        request.path == "/a/x.npy" and Reply(302, {"Location": "/x.npy", "Set-Cookie": "a=b; Path=/a"})
    )
    assert total(cli, f"{site.url}/a/x.npy") == VALUES.sum()
    assert not any(request.headers["Cookie"] for request in site.requests)


def test_a_location_in_utf8(cli, site):
    os.rename("site/x.npy", "site/voilà 気温%.npy")
    location = "/voilà 気温%25.npy".encode().decode("latin-1")
    site.fault = lambda request, respond: request.path == "/x.npy" and Reply(302, {"Location": location})
    assert total(cli, f"{site.url}/x.npy") == VALUES.sum()


@pytest.fixture
def hub(site, monkeypatch):
    Path("site/a/b").mkdir(parents=True)
    with servers.Hub(Path("site").resolve()) as started:
        use_hub(monkeypatch, started)
        yield started


def publish(files):
    for path, data in files.items():
        Path("site/a/b", path).parent.mkdir(parents=True, exist_ok=True)
        Path("site/a/b", path).write_bytes(data)


@pytest.mark.parametrize("seed", range(4))
def test_every_page_of_a_listing_is_read(cli, hub, monkeypatch, seed):
    draw = random.Random(seed)
    paths = sorted({"/".join(draw.choices(["d", "d-e", "f"], k=draw.randint(1, 3))) + "w" for _ in range(8)})
    publish(files := {f"{path}.npy": GOOD for path in paths})
    hub.page_size = page_size = [1, 2, 3, 1000][seed]
    assert names(cli, "hf://a/b") == paths
    markers = {path.rpartition("/")[0] + draw.choice(["", "/"]): b"" for path in paths if "/" in path}
    with servers.bucket(files | markers, page_size) as server:
        use_s3(monkeypatch, server)
        assert names(cli, "s3://lab") == paths


@pytest.mark.parametrize(
    "fault", [Reply(403), Reply(404), Reply(200, body=b'[{"pa'), Reply(200, body=b"[1]")]
)
@pytest.mark.parametrize("part", ["cursor", "/d?"])
def test_a_page_of_the_hub_that_cannot_be_read(cli, hub, fault, part):
    publish({"a.npy": GOOD, "b.npy": GOOD, "d/z.npy": BAD})
    hub.page_size = 2
    cli("check", "hf://a/b", code=1)
    hub.api.fault = lambda request, respond: part in request.target and fault
    cli.fails("check", "hf://a/b")


def test_pages_that_never_end_or_lead_elsewhere(cli, hub):
    publish({"a.npy": GOOD})
    link = {"Link": f'<{hub.storage.url}/tree?cursor=0>; rel="next"'}
    hub.api.fault = lambda request, respond: with_headers(respond(request), link)
    assert "in a circle" in cli.fails("check", "hf://a/b")
    assert not any(request.path == "/tree" for request in hub.storage.requests)


def test_the_hub_is_asked_for_few_listings(cli, hub):
    publish({f"d{number}/w.npy": GOOD for number in range(30)})
    for hub.page_size, address, most in ((1000, "hf://a/b", 1), (2, "hf://a/b/d9/w.npy", 2)):
        hub.api.forget()
        cli("check", address)
        assert 0 < sum("/tree/" in request.path for request in hub.api.requests) <= most


@pytest.mark.parametrize("number", range(3), ids=["commit", "listing", "file"])
def test_the_rate_limit_of_the_hub_is_waited_for(cli, hub, pauses, number):
    publish({"x.npy": GOOD})
    limited = Reply(429, {"ratelimit": '"pages";r=7;t=999, "api";r=0;t=300'})
    hub.api.fault = lambda request, respond: request.number == number and limited
    assert "429 Too Many Requests, so tensorcli waits for 301 s" in cli("check", "hf://a/b/x.npy").err
    assert pauses == [301]


def links_asked_for(hub):
    return sum("/resolve/" in request.path for request in hub.api.requests)


@pytest.mark.parametrize("is_plain_url", [False, True])
def test_one_link_serves_all_ranges(cli, hub, is_plain_url):
    publish({"x.npy": npy(np.ones(6 << 20, np.int32))})
    folder = f"{hub.api.url}/a/b/resolve/{hub.commit('main')}" if is_plain_url else "hf://a/b"
    assert total(cli, f"{folder}/x.npy") == 6 << 20
    assert links_asked_for(hub) == 2 and len(hub.storage.requests) > 5


def test_a_mirror_that_stops_redirecting(cli, hub):
    publish({"x.npy": npy(VALUES)})
    hub.api.fault = lambda request, respond: (
        links_asked_for(hub) > 1 and servers.file_reply(Path("site/a/b/x.npy"), request.headers["Range"])
    )
    assert total(cli, "hf://a/b/x.npy") == VALUES.sum()


@pytest.fixture
def objects():
    return {"dump/a.npy": GOOD, "dump/b.npy": GOOD, "dump/b/w.npy": BAD}


@pytest.fixture(params=[1, 1000], ids=["paged", "whole"])
def bucket(request, objects, monkeypatch):
    with servers.bucket(objects, request.param) as server:
        use_s3(monkeypatch, server)
        yield server


def test_an_empty_object_does_not_hide_the_folder_of_its_name(cli, bucket, objects):
    objects |= {"dump": b"", "dump/": b"", "dump/b": b""}
    for address in ("dump", "dump/b", "dump/*/w.npy"):
        assert "NaN" in cli("check", f"s3://lab/{address}", code=1).out, address


def test_nor_does_it_hide_an_array_or_its_chunks(cli, bucket, objects):
    zarr.open_group("z", mode="w").create_array("t", data=VALUES[:2], chunks=(1, 1024))
    objects |= {str(path): path.read_bytes() if path.is_file() else b"" for path in Path("z").rglob("*")}
    assert names(cli, "s3://lab/z") == ["t"] and total(cli, "s3://lab/z:t") == VALUES[:2].sum()


def test_an_object_with_data_beside_the_folder_of_its_name(cli, bucket, objects):
    objects["dump/b"] = GOOD
    outcome = cli("check", "s3://lab/dump", code=2)
    assert "Name s3://lab/dump/b or s3://lab/dump/b/" in outcome.out + outcome.err
    cli("check", "s3://lab/dump/b")
    cli("check", "s3://lab/dump/b/", code=1)


@pytest.mark.parametrize("key", ["dump//w.npy", "dump/./w.npy", "dump/"])
def test_keys_that_no_path_names(cli, bucket, objects, key):
    objects[key] = objects.pop("dump/b/w.npy")
    assert f"under the key '{key.removesuffix('w.npy')}'" in cli.fails("check", "s3://lab/dump")


@pytest.mark.parametrize(
    ("region", "name", "url"),
    [
        ("af-south-1", "lab", "https://lab.s3.af-south-1.amazonaws.com/k"),
        ("ap-east-1", "a.b.c", "https://s3.ap-east-1.amazonaws.com/a.b.c/k"),
    ],
)
def test_a_bucket_is_asked_at_the_host_of_its_region(monkeypatch, region, name, url):
    pytest.importorskip("botocore")
    from tensorcli.storage.remote.s3 import Bucket

    # No request is made: only a real bucket could answer at these hosts.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    assert Bucket(name).url("k") == url


@pytest.mark.parametrize(
    ("code", "body"),
    [
        (400, "<Code>AuthorizationHeaderMalformed</Code><Region>af-south-1</Region>"),
        (400, "<Message>The af-south-1 location constraint is incompatible</Message>"),
        (301, "<Code>PermanentRedirect</Code><Endpoint>lab.s3.af-south-1.amazonaws.com</Endpoint>"),
    ],
)
@pytest.mark.slow
def test_a_region_that_only_the_error_names(cli, bucket, code, body):
    refusal = Reply(code, body=f"<Error>{body}</Error>".encode())
    bucket.fault = lambda request, respond: "/af-south-1/" not in request.headers["Authorization"] and refusal
    # Both requests are under way before either is refused.
    bucket.delay = 0.02
    cli("diff", "s3://lab/dump/a.npy", "s3://lab/dump/b.npy")
    bucket.fault = lambda request, respond: refusal
    assert f"answers {code}" in cli.fails("inspect", "s3://lab/dump/a.npy")


@pytest.mark.parametrize(
    ("body", "query", "is_signed"),
    [("TemporaryRedirect", "", True), ("TemporaryRedirect", "?X-Amz-Signature=1", False), ("", "", False)],
)
def test_a_temporary_redirect_of_s3_is_signed_again(cli, bucket, objects, body, query, is_signed):
    with servers.bucket(objects) as second:
        bucket.fault = lambda request, respond: Reply(
            307, {"Location": second.url + request.target + query}, f"<Code>{body}</Code>".encode()
        )
        cli("check", "s3://lab/dump/a.npy")
    first, again = (server.requests[0].headers["Authorization"] for server in (bucket, second))
    assert bool(again) == is_signed and again != first


def test_the_requester_pays_only_when_told_to(cli, bucket, monkeypatch):
    def paying(request):
        signed = "x-amz-request-payer" in request.headers["Authorization"]
        return signed and request.headers["x-amz-request-payer"] == "requester"

    bucket.fault = lambda request, respond: not paying(request) and Reply(403)
    assert "AWS_REQUEST_PAYER=requester" in cli.fails("check", "s3://lab/dump")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    cli("check", "s3://lab/dump", code=1)
    monkeypatch.setenv("AWS_REQUEST_PAYER", "owner")
    assert "Set it to requester" in cli.fails("check", "s3://lab/dump")
