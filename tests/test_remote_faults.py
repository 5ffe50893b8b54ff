"""Whatever a server does, a job gives the right answer or exit 2, and leaves its destination whole."""

import gzip
import os
import pty
import random
import select
import shutil
import signal
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests import servers
from tests.conftest import spawn
from tests.engine_rigs import wait_until
from tests.remote_rigs import use_hub, use_s3
from tests.servers import Reply

pytest_plugins = ["tests.remote_rigs"]
pytestmark = [pytest.mark.usefixtures("isolated"), pytest.mark.slow]
zarr = pytest.importorskip("zarr")

VALUES = np.random.default_rng(2).integers(1, 1000, (64, 1024), np.int32)
INPUTS = ["x.npy", "x.npz:t", "x.h5:t", "x.zarr:t"]


def whole_file(request, respond):
    del request.headers["Range"]
    return respond(request)


def shifted_range(request, respond):
    if request.headers["Range"]:
        request.headers.replace_header("Range", "bytes=1-9")
    return respond(request)


FAULTS = {
    "429": lambda request, respond: Reply(429, {"Retry-After": "0"}),
    "503": lambda request, respond: Reply(503),
    "reset": lambda request, respond: respond(request)._replace(mishap="reset"),
    "short": lambda request, respond: respond(request)._replace(mishap="close"),
    "shifted": shifted_range,
    "ignored range": whole_file,
}


def at(number, fault):
    return lambda request, respond: fault(request, respond) if request.number == number else None


def from_on(number, fault):
    return lambda request, respond: fault(request, respond) if request.number >= number else None


def for_path(end, fault):
    return lambda request, respond: fault(request, respond) if request.path.endswith(end) else None


def status(code):
    return lambda request, respond: Reply(code)


@pytest.fixture
def site(web):
    np.save("site/x.npy", VALUES)
    np.savez("site/x.npz", s=VALUES, t=VALUES, u=VALUES)
    with h5py.File("site/x.h5", "w") as file:
        for name in "st":
            file.create_dataset(name, data=VALUES, chunks=(32, 1024), compression=1)
    zarr.open_group("site/x.zarr", mode="w").create_array("t", data=VALUES, chunks=(32, 1024))
    np.save("out.npy", np.zeros(1))
    return web


def copied(cli, server, address, fault):
    """Gives the message if it failed. The destination must be the right one, or the old one."""
    np.save("out.npy", np.zeros(1))
    server.forget()
    server.fault = fault
    outcome = cli("copy", f"{server.url}/{address}", "out.npy", "--force", code=None)
    assert outcome.code in (0, 2) and sorted(os.listdir()) == ["out.npy", "site"]
    np.testing.assert_array_equal(np.load("out.npy"), np.zeros(1) if outcome.code else VALUES)
    return outcome.err if outcome.code else None


@pytest.mark.parametrize("address", INPUTS)
@pytest.mark.parametrize("name", FAULTS)
def test_one_fault_at_any_request_is_overcome(cli, site, address, name):
    assert copied(cli, site, address, None) is None
    numbers = range(len(site.requests))
    for number in {0, numbers[-1], random.Random(name).choice(numbers)}:
        assert copied(cli, site, address, at(number, FAULTS[name])) is None, number


@pytest.mark.parametrize("address", INPUTS)
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("429", "429 Too Many"),
        ("503", "503"),
        ("reset", "failed"),
        ("short", "cut short"),
        ("shifted", "range"),
    ],
)
def test_a_lasting_fault_gives_its_cause(cli, site, address, name, cause):
    message = copied(cli, site, address, from_on(1, FAULTS[name]))
    assert cause in message and "5 tries" in message and "damaged" not in message


def test_ranges_that_stop_being_served(cli, site):
    assert "stopped serving ranges" in copied(cli, site, "x.npy", from_on(1, whole_file))


def test_a_part_that_is_not_marked_as_one_is_never_the_whole_file(cli, site):
    def unmarked(request, respond):
        return Reply(200, {}, respond(request).body)

    site.fault = unmarked
    Path("site/x.raw").write_bytes(VALUES.tobytes())
    assert (
        int(cli("reduce", f"{site.url}/x.raw", "--raw-dtype", "int32", "--raw-shape", "-1").out)
        == VALUES.sum()
    )


def test_a_server_that_sends_less_than_was_asked(cli, site):
    def capped(request, respond):
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        request.headers.replace_header("Range", f"bytes={first}-{min(last, first + 30_000)}")
        return respond(request)

    assert copied(cli, site, "x.npz:t", capped) is None


def test_retry_after_is_heeded(cli, site, monkeypatch):
    pauses, wait = [], threading.Event.wait

    def recorded(event, timeout=None):
        if timeout == 7:
            return pauses.append(timeout)
        return wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", recorded)
    assert copied(cli, site, "x.npy", at(0, lambda *_: Reply(429, {"Retry-After": "7"}))) is None
    assert pauses == [7]
    assert "a wait of 3600 s" in copied(cli, site, "x.npy", lambda *_: Reply(429, {"Retry-After": "3600"}))


def stall(request, respond):
    return respond(request)._replace(mishap="stall")


@pytest.mark.parametrize("number", [0, 1])
def test_a_stall(cli, site, monkeypatch, number):
    monkeypatch.setenv("TENSORCLI_TIMEOUT", "0.3")
    assert "stalled" in copied(cli, site, "x.npy", from_on(number, stall))


@pytest.mark.parametrize("address", INPUTS[:3])
@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_an_object_that_is_replaced(cli, site, address, header):
    path = Path("site", address.partition(":")[0])

    def replacing(request, respond):
        if request.number == 1:
            os.utime(path, (1e9, 1e9))
        reply = respond(request)
        del reply.headers[header]
        return reply

    assert "changed on the server" in copied(cli, site, address, replacing)


@pytest.mark.parametrize("address", INPUTS[:3])
@pytest.mark.parametrize(("code", "cause"), [(403, "may have expired"), (404, "changed on the server")])
def test_an_object_that_is_lost_halfway(cli, site, address, code, cause):
    assert cause in copied(cli, site, address, from_on(1, status(code)))


@pytest.mark.parametrize("path", ["x.npz", "x.h5"])
def test_a_listing_that_fails_halfway_is_no_success(cli, site, path):
    cli("inspect", f"{site.url}/{path}")
    for number in range(len(site.requests)):
        site.forget()
        site.fault = at(number, status(403))
        assert "403" in cli.fails("inspect", f"{site.url}/{path}"), number


@pytest.mark.parametrize("fault", [status(401), status(403), status(410), status(500), FAULTS["short"]])
def test_a_chunk_that_cannot_be_read_is_never_a_fill_value(cli, site, fault):
    assert "x.zarr/t/c/1/0" in copied(cli, site, "x.zarr:t", for_path("c/1/0", fault))


def test_a_web_page_in_place_of_a_chunk_or_a_file(cli, site):
    def page(request, respond):
        return Reply(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><p>Sign in")

    assert "web page" in copied(cli, site, "x.zarr:t", for_path("c/1/0", page))
    assert "web page" in copied(cli, site, "x.npy", for_path("x.npy", page))


def test_a_store_that_vanishes_is_not_read_as_fill_values(cli, site):
    def removing(request, respond):
        shutil.rmtree("site/x.zarr", ignore_errors=True)
        return Reply(404)

    assert "changed on the server" in copied(cli, site, "x.zarr:t", for_path("/0", removing))


def test_a_chunk_that_is_newer_than_the_job(cli, site):
    def newer(request, respond):
        time.sleep(1.05)
        os.utime("site/x.zarr/t/c/1/0")

    assert "changed on the server" in copied(cli, site, "x.zarr:t", for_path("c/1/0", newer))


def test_a_server_that_forbids_what_it_lacks(cli, site):
    def forbidding(request, respond):
        return reply if (reply := respond(request)).status == 206 else Reply(403)

    assert copied(cli, site, "x.zarr:t[:]", forbidding) is None
    os.remove("site/x.zarr/t/c/1/0")
    assert "403" in copied(cli, site, "x.zarr:t", forbidding)


def test_inspect_goes_on_to_its_other_inputs(cli, site):
    site.fault = for_path("x.npy", status(403))
    outcome = cli("inspect", f"{site.url}/x.npy", f"{site.url}/x.npz", "--json", code=2)
    assert len(outcome.json["tensors"]) == 3 and "403" in outcome.err


def test_a_server_that_is_not_there(cli, site):
    with servers.files("site") as gone:
        pass
    assert "cannot be reached" in cli.fails("inspect", f"{gone.url}/x.npy")


def test_a_compressed_reply_is_not_taken_for_the_file(cli, site):
    site.fault = lambda *_: Reply(200, {"Content-Encoding": "gzip"}, gzip.compress(VALUES.tobytes()))
    message = cli.fails("reduce", f"{site.url}/x.bin", "--raw-dtype", "uint8", "--raw-shape", "-1")
    assert "Content-Encoding: gzip" in message


def test_redirects_in_a_circle(cli, site):
    assert "redirects more than" in copied(cli, site, "x.npy", lambda *_: Reply(302, {"Location": "/x.npy"}))


@pytest.fixture
def hub(site, monkeypatch):
    Path("site/a/b").mkdir(parents=True)
    shutil.copy("site/x.npz", "site/a/b")
    with servers.Hub(Path("site").resolve()) as started:
        use_hub(monkeypatch, started)
        yield started


@pytest.mark.parametrize("engine", ["cpu", "dask"])
def test_a_chunk_that_the_hub_lists_is_never_a_fill_value(cli, hub, engine):
    if engine == "dask":
        pytest.importorskip("distributed")
    shutil.copytree("site/x.zarr", "site/a/b/x.zarr")
    os.remove("site/a/b/x.zarr/t/c/0/0")
    words = ("reduce", "hf://a/b/x.zarr:t", "--engine", engine, "--threads", "1")
    assert int(cli(*words).out) == VALUES[32:].sum()
    hub.page_size = 2
    for server in (hub.storage, hub.api):
        server.fault = for_path("c/1/0", status(404))
        assert "lists it, but answers 404" in cli.fails(*words)
        if engine == "dask":
            break


def test_a_link_that_expires_is_asked_for_again(cli, hub):
    def expiring(request, respond):
        hub.signature = "second-signature"

    hub.storage.fault = at(1, expiring)
    assert int(cli("reduce", "hf://a/b/x.npz:t").out) == VALUES.sum()
    assert {request.query.split("&")[0] for request in hub.storage.requests} == {
        "Signature=first-signature",
        "Signature=second-signature",
    }


@pytest.mark.parametrize("name", ["429", "503", "reset"])
def test_the_listing_of_the_hub_is_tried_again(cli, hub, name):
    hub.api.fault = at(0, FAULTS[name])
    assert len(cli.json("inspect", "hf://a/b")["tensors"]) == 3
    hub.api.fault = FAULTS[name]
    assert "5 tries" in cli.fails("inspect", "hf://a/b")


def listing(*keys, next_page=None):
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{next_page}</NextContinuationToken>"
    entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    return Reply(200, body=f"<ListBucketResult>{more * bool(next_page)}{entries}</ListBucketResult>".encode())


def test_a_listing_of_several_pages_in_another_region(cli, site, monkeypatch):
    Path("site/lab/d").mkdir(parents=True)
    for name in ("a.npy", "b:1.npy"):
        np.save(f"site/lab/d/{name}", VALUES[0])
    second_page = [listing("d/b:1.npy")]

    def s3(request, respond):
        if "/eu-west-3/" not in request.headers["Authorization"]:
            return Reply(301, {"x-amz-bucket-region": "eu-west-3"})
        if "list-type" in request.query:
            if "prefix=d%2F&" not in request.query:
                return listing()
            return second_page[0] if "token=2" in request.query else listing("d/", "d/a.npy", next_page="2")
        return None

    site.fault = s3
    use_s3(monkeypatch, site)
    assert [each["name"] for each in cli.json("inspect", "s3://lab/d/")["tensors"]] == ["a", "b:1"]
    assert cli.json("print", "s3://lab/d/b:1.npy[:2]")["values"] == VALUES[0, :2].tolist()
    for second_page[0] in (Reply(403), Reply(404), Reply(200, body=b"<ListBucketResult><Cont")):
        cli.fails("inspect", "s3://lab/d/")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_progress_in_bytes_and_ctrl_c_during_a_download(has_ranges):
    Path("scratch").mkdir()
    np.save("large.npy", np.zeros(8 << 20, np.uint8))
    ours, theirs = pty.openpty()
    with servers.files(Path.cwd(), ranges=has_ranges) as server:
        server.fault = from_on(int(has_ranges), stall)
        words = ("copy", f"{server.url}/large.npy", "out.npy", "--scratch", "scratch", "--threads", "2")
        process, shown = spawn(*words, stderr=theirs, env={**os.environ, "TERM": "xterm"}), bytearray()

        def shows_bytes():
            shown.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
            return b"MiB" in shown.rpartition(b"fetched")[2] and b"fetched" in shown

        try:
            wait_until(shows_bytes)
            process.send_signal(signal.SIGINT)
            # The server would stay silent for ever, and the timeout is three times this.
            assert process.wait(10) == 130
        finally:
            process.kill(), process.communicate(), os.close(ours), os.close(theirs)
    assert sorted(os.listdir()) == ["large.npy", "scratch"] and not os.listdir("scratch")
