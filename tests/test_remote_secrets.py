"""Secrets reach neither an output nor a second host, and a file cannot make us look elsewhere."""

import base64
import json
import subprocess
import sys
import traceback
from pathlib import Path

import h5py
import numpy as np
import pytest

import tensorcli
from tensorcli.core.address import Address
from tensorcli.core.errors import TensorError
from tensorcli.storage.addresses import resolve_address
from tests import servers
from tests.remote_rigs import SECRET_KEY, use_hub, use_s3
from tests.servers import Reply

pytest_plugins = ["tests.remote_rigs"]
pytestmark = pytest.mark.usefixtures("isolated")

VALUES = np.arange(40_000, dtype=np.float32)
LOGIN = "Basic " + base64.b64encode(b"hush-user:hush/word").decode()


@pytest.fixture
def site(web):
    np.save("site/x.npy", VALUES)
    np.savez("site/x.npz", a=VALUES, nan=VALUES * np.nan)
    np.save("local.npy", VALUES + (VALUES == 9))
    return web


@pytest.fixture
def elsewhere(site):
    with servers.files(Path("site").resolve()) as second:
        yield second


def signed(server, path, rest=""):
    return f"{server.url.replace('//', '//hush-user:hush%2Fword@')}/{path}?Expires=1&Signature=hush%3D{rest}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://h:81/a.h5:g/t[0:2]", Address("http://h:81/a.h5", "g/t[0:2]")),
        ("http://h/a.npy[0:2, 1]", Address("http://h/a.npy", None, "0:2, 1")),
        ("http://[::1]:81/a%3Ab.npz:c:d", Address("http://[::1]:81/a%3Ab.npz", "c:d")),
        ("https://u:p@h/1.npz?q=*:t", Address("https://REDACTED@h/1.npz?REDACTED", "t")),
        ("https://h/2.npy?q=1[3:]", Address("https://h/2.npy?REDACTED", None, "3:")),
        ("s3://b/t:1/a.h5:g:h", Address("s3://b/t:1/a.h5", "g:h")),
        ("s3://b/*.npy[0:1]", Address("s3://b/*.npy", None, "0:1")),
    ],
)
def test_the_parts_of_an_address(text, expected):
    assert resolve_address(text, (".h5", ".npy")) == expected


def cut_short(request, respond):
    return respond(request)._replace(mishap="close")


def echo(code):
    return lambda request, respond: Reply(code, body=str(request).encode())


@pytest.mark.parametrize("fault", [None, echo(403), echo(500), echo(404), cut_short])
def test_no_output_has_a_secret(cli, site, fault):
    site.fault, one, many = fault, signed(site, "x.npy"), signed(site, "x.npz")
    lines = [
        ("inspect", many, one, "--stats"),
        ("print", f"{many}:absent"),
        ("print", f"{many}"),
        ("print", f"{one}[0, 0]"),
        ("diff", one, "local.npy", "--junit", "report.xml"),
        ("diff", many, f"{many}:a", "--junit", "report.xml"),
        ("check", many, "--junit", "report.xml"),
        ("copy", "local.npy", one),
        ("reduce", "local.npy", f"--scale={one}"),
        ("print", one, one),
        ("transform", f"x={one}", "--expr", "x"),
        ("diff", "local.npy", "local.npy", "--rename", f"@{one}"),
    ]
    for words in lines:
        for more in (["--debug"], ["--json"]):
            Path("report.xml").write_text("")
            outcome = cli(*words, *more, code=None)
            assert "hush" not in outcome.out + outcome.err + Path("report.xml").read_text(), words
    assert {request.headers["Authorization"] for request in site.requests} == {LOGIN}
    assert {request.query for request in site.requests} == {"Expires=1&Signature=hush%3D"}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://me:hush/hush@127.0.0.1/x.npy", "%2F"),
        ("http://127.0.0.1/x.npy?until=12:00&sig=hush", "%3A"),
        ("s3://key:hush@bucket/x.npy", "environment"),
        ("s3://bucket/x.npy?X-Amz-Expires=1&X-Amz-Signature=hush", "environment"),
        ("hf://a/b?token=hush", "environment"),
        ("http://127.0.0.1/x.npz:a?sig=hush", "URL?QUERY:NAME"),
        ("http://127.0.0.1/x.npy[:2]?sig=hush", "URL?QUERY:NAME"),
        (" http://me:hush@127.0.0.1/x.npy", "before its scheme"),
        ('"http://127.0.0.1/x.npy?sig=hush"', "before its scheme"),
        (Path("http://me:hush@127.0.0.1/x.npy"), "one slash"),
        ("ftp://me:hush@127.0.0.1/x.npy", "s3:// and hf://"),
        ("az://box/x.npy?sv=1&sig=hush", "s3:// and hf://"),
        ("ftp://hush@127.0.0.1/x.npy", "s3:// and hf://"),
        ("s3://key:hush/hush@bucket/x.npy", "environment"),
        ("http://me:12/hush@127.0.0.1/x.npy", "%2F"),
        ("http://me:p@hush/hush@127.0.0.1/x.npy", "%2F"),
        ("http://127.0.0.1/x.npy?sig=ab[hush]", "%5B"),
        ("simplecache::http://me:hush@127.0.0.1/x.npy", "before its scheme"),
        ("/vsicurl/http://127.0.0.1/x.npy?sig=hush", "before its scheme"),
        ("me:hush@host/x.npy", "no scheme"),
        ("//me:hush/hush@127.0.0.1:81/x.h5:a[0]", "no scheme"),
        ("first.last:hush@host/x.npy", "no scheme"),
        ("me@example.org:hush@host/x.h5:a", "no scheme"),
        ("example.org/x.npy?sig=hush", "no scheme"),
        ("host:81/x.npy?sig=ab:hush", "no scheme"),
    ],
)
def test_a_malformed_url_is_not_repeated(cli, url, cause):
    outcome = cli("inspect", url, "--debug", "--json", code=2)
    assert cause in outcome.err and "hush" not in outcome.err + outcome.out
    with pytest.raises(TensorError) as refused:
        tensorcli.load(url)
    assert cause in str(refused.value) and "hush" not in str(refused.value)


@pytest.mark.parametrize("word", ["me:hush@host/x.npy", "http://127.0.0.1/x.npy?sig=ab:hush"])
def test_a_secret_in_the_wrong_place_of_a_command(cli, site, word):
    for words in (("copy", "local.npy", word), ("print", "local.npy", word), ("remove", word), (word,)):
        assert "hush" not in cli.fails(*words, "--debug"), words


@pytest.mark.parametrize("end", ["hush", "hush/hush%3D", "a:hush", "hush*", "hush[0]", "hush[hush]", "/hush"])
@pytest.mark.parametrize("refusal", [None, 403])
def test_a_query_with_a_colon_is_not_shown_as_a_name(cli, site, end, refusal):
    pytest.importorskip("zarr").open_group("site/x.zarr", mode="w")
    site.fault = lambda request, respond: refusal and Reply(refusal) if "hush" in request.path else None
    for path in ("x.npy", "x.npz", "x.zarr"):
        url = f"{site.url}/{path}?sig=ab:{end}"
        for words in (("inspect", url, "local.npy", "--json"), ("check", url, "--junit", "report.xml")):
            Path("report.xml").write_text("")
            outcome = cli(*words, "--debug", code=2)
            assert "hush" not in outcome.out + outcome.err + Path("report.xml").read_text(), words
            assert "%3A" in outcome.err or "cannot be listed" in outcome.err
        with pytest.raises(TensorError) as refused:
            tensorcli.load(url)
        assert "hush" not in "".join(traceback.format_exception(refused.value))


def test_a_name_after_a_query_is_found_and_then_shown(cli, site):
    assert cli.json("print", signed(site, "x.npz", ":a[1:3]"))["values"] == [1, 2]
    assert cli.json("inspect", signed(site, "x.npz", ":n*"))["tensors"][0]["name"] == "nan"


def test_local_addresses_may_look_like_logins(cli, site):
    cli("copy", "local.npy", "new.h5:loss@host.org/w")
    Path("new.h5").rename("plain")
    cli("diff", "plain:loss@host.org/w", "local.npy")
    Path("run:3@gpu").mkdir()
    cli("copy", "local.npy", "run:3@gpu/w.npy")


def test_a_redacted_address_cannot_be_given_back(cli, site):
    (tensor,) = cli.json("inspect", signed(site, "x.npy"))["tensors"]
    assert tensor["name"] == "x" and "REDACTED@" in tensor["address"]
    assert "Give the full URL" in cli.fails("inspect", f"{site.url}/x.npz?REDACTED")
    assert "tensorcli print 'http" not in cli("diff", signed(site, "x.npy"), "local.npy", code=1).out
    assert f"tensorcli print '{site.url}/x.npy[" in cli("diff", f"{site.url}/x.npy", "local.npy", code=1).out


def test_the_python_functions_show_no_secret(site):
    np.testing.assert_array_equal(tensorcli.load(signed(site, "x.npy", "[:3]")), VALUES[:3])
    with pytest.raises(AssertionError, match="REDACTED") as differs:
        tensorcli.assert_close(signed(site, "x.npy"), "local.npy")
    site.fault = lambda request, respond: Reply(403) if "=0-" not in request.headers["Range"] else None
    with pytest.raises(TensorError, match="403") as refused:
        tensorcli.load(signed(site, "x.npy"))
    assert "hush" not in "".join(traceback.format_exception(refused.value)) + str(differs.value)


def test_urls_that_differ_only_in_their_queries_are_two_files(cli, site):
    def by_query(request, respond):
        return servers.file_reply(Path(request.query), request.headers["Range"])

    site.fault = by_query
    cli("diff", f"{site.url}/get?site/x.npy", f"{site.url}/get?local.npy", code=1)


def redirect_to(server):
    return lambda request, respond: Reply(302, {"Location": f"{server.url}/x.npy"})


def test_a_password_does_not_follow_a_redirect(cli, site, elsewhere):
    site.fault = redirect_to(elsewhere)
    cli("diff", signed(site, "x.npy"), "site/x.npy")
    assert len(site.requests) == 1 < len(elsewhere.requests)
    assert not any("hush" in str(each) or each.headers["Authorization"] for each in elsewhere.requests)


def test_aws_credentials_do_not_follow_a_redirect(cli, site, elsewhere, monkeypatch):
    use_s3(monkeypatch, site)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush-token")
    site.fault = redirect_to(elsewhere)
    cli("diff", "s3://lab/x.npy", "site/x.npy")
    assert site.requests[0].headers["X-Amz-Security-Token"] == "hush-token"
    assert not any("hush" in str(each) or each.headers["Authorization"] for each in elsewhere.requests)
    site.fault = echo(403)
    message = cli.fails("inspect", "s3://lab/x.npy", "--debug")
    assert "403" in message and "hush" not in message and SECRET_KEY not in message


def test_the_token_of_the_hub_goes_to_the_hub_alone(cli, monkeypatch):
    Path("a/b").mkdir(parents=True)
    np.save("a/b/x.npy", VALUES)
    with servers.Hub(Path.cwd(), token="hf_hush") as hub:
        use_hub(monkeypatch, hub)
        assert "HF_TOKEN" in cli.fails("inspect", "hf://a/b")
        monkeypatch.setenv("HF_TOKEN", "hf_hush")
        cli("diff", "hf://a/b/x.npy", "a/b/x.npy")
        assert hub.storage.requests and not any("hush" in str(each) for each in hub.storage.requests)
        for server in (hub.storage, hub.api):
            server.fault = echo(403)
            message = cli.fails("inspect", "hf://a/b/x.npy", "--debug")
            assert "403" in message and "hush" not in message and hub.signature not in message


def test_a_proxy_is_used_and_its_password_stays_there(cli, site, elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", elsewhere.url.replace("//", "//hush-user:hush%2Fword@"))
    cli("diff", f"{site.url}/x.npy", "site/x.npy")
    assert not site.requests and elsewhere.requests[0].target == f"{site.url}/x.npy"
    assert elsewhere.requests[0].headers["Proxy-Authorization"] == LOGIN
    monkeypatch.setenv("http_proxy", elsewhere.url.replace("http://", "socks5://hush:hush@"))
    assert "SOCKS" in (message := cli.fails("inspect", f"{site.url}/x.npy")) and "hush" not in message
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    cli("diff", f"{site.url}/x.npy", "site/x.npy")
    assert site.requests and not any(each.headers["Proxy-Authorization"] for each in site.requests)


@pytest.mark.parametrize(
    ("networks", "is_direct"), [("a.org, 127.0.0.0/8", True), ("10.0.0.0/8,::/0", False)]
)
def test_networks_in_no_proxy(cli, site, elsewhere, monkeypatch, networks, is_direct):
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", networks)
    cli("inspect", f"{site.url}/x.npy")
    assert (bool(site.requests), bool(elsewhere.requests)) == (is_direct, not is_direct)


def test_a_redirect_cannot_lead_to_the_disk(cli, site):
    site.fault = lambda *_: Reply(302, {"Location": Path("local.npy").resolve().as_uri()})
    assert "not HTTP" in cli.fails("inspect", f"{site.url}/x.npy")


def write_referrers(folder, target):
    """Files that each need the file `target`, whose dataset or tensor is `t`. Gives their addresses."""
    Path(folder).mkdir(exist_ok=True)
    with h5py.File(f"{folder}/r.h5", "w") as file:
        file["link"] = h5py.ExternalLink(target, "t")
        file["soft"] = h5py.SoftLink("/link")
        file.create_dataset("raw", (4,), "u1", external=[(target, 0, 4)])
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(target, "t", (4,))
        file.create_virtual_dataset("virtual", layout)
    Path(folder, "m.safetensors.index.json").write_text(json.dumps({"weight_map": {"t": target}}))
    onnx = pytest.importorskip("onnx")
    tensor = onnx.TensorProto(name="t", dims=[4], data_type=2, data_location=1)
    tensor.external_data.add(key="location", value=target)
    Path(folder, "t.onnx").write_bytes(tensor.SerializeToString())
    return ["r.h5:link", "r.h5:soft", "r.h5:raw", "r.h5:virtual", "m.safetensors.index.json", "t.onnx"]


@pytest.fixture
def private(site):
    """It is in the current folder, and above the served one that will refer to it."""
    for path in ("private.h5", "site/private.h5"):
        with h5py.File(path, "w") as file:
            file["t"] = np.ones(4)


@pytest.mark.parametrize("target", ["{here}/private.h5", "private.h5", "../private.h5", "{url}/private.h5"])
def test_a_remote_file_reaches_only_what_is_beside_it(cli, site, elsewhere, private, target):
    for address in write_referrers("site/in", target.format(here=Path.cwd(), url=elsewhere.url)):
        cli.fails("reduce", f"{site.url}/in/{address}")
    assert not elsewhere.requests
    assert all(each.path.startswith("/in/") and ".." not in each.path for each in site.requests)


def test_so_does_one_that_had_to_be_downloaded(cli, private):
    addresses = write_referrers("site/in", str(Path("private.h5").resolve()))
    with h5py.File("site/in/r.h5", "a") as file:
        file["filler"] = np.ones(100_000)
    with servers.files(Path("site").resolve(), ranges=False) as server:
        for address in addresses:
            cli.fails("reduce", f"{server.url}/in/{address}")


def test_a_local_file_causes_no_request(cli, site, private):
    for address in write_referrers("mine", f"{site.url}/private.h5"):
        cli.fails("reduce", f"mine/{address}")
    assert not site.requests


@pytest.mark.parametrize(
    "line",
    [
        "copy local.npy {url}",
        "copy local.npy {url}:a[0:2]",
        "copy local.npy s3://lab/x:a",
        "concat local.npy local.npy -o {url} --append",
        "reduce local.npy -o hf://a/b/x.npy",
        "transform local.npy --expr x -o {url}",
        "create {url} --shape 2",
        "remove {url}:a",
        "check local.npy --junit {url}.xml",
    ],
)
def test_a_url_is_never_written(cli, site, line):
    assert "only read" in cli.fails(*line.format(url=f"{site.url}/x.npz").split())
    assert not site.requests


def test_a_local_job_imports_no_client(site):
    def imported(address):
        command = [sys.executable, "-X", "importtime", "-m", "tensorcli", "inspect", address, "--json"]
        rows = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return {row.rpartition("|")[2].strip() for row in rows} & {
            "urllib3",
            "ssl",
            "botocore",
            "huggingface_hub",
        }

    assert imported("local.npy") == set()
    assert imported(f"{site.url}/x.npy") == {"urllib3", "ssl"}


@pytest.mark.parametrize(
    ("address", "package"), [("s3://lab/x.npy", "botocore"), ("hf://a/b", "huggingface_hub")]
)
def test_a_client_that_was_given_no_server_stays_on_loopback(cli, address, package):
    pytest.importorskip(package)
    assert "cannot be reached (Connection refused)" in cli.fails("inspect", address)
