"""Every format gives the same answers from a server as from the disk, on every engine."""

import io
import json
import os
import re
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorcli.ops.context import RunContext
from tests import pytorch_files, servers
from tests.conftest import Cli
from tests.remote_rigs import nginx, s3_server, use_hub, use_s3

pytest_plugins = ["tests.engine_rigs", "tests.remote_rigs"]
pytestmark = [pytest.mark.usefixtures("isolated"), pytest.mark.slow]
zarr, onnx, gguf = (pytest.importorskip(name) for name in ("zarr", "onnx", "gguf"))
scipy_io = pytest.importorskip("scipy.io")

RANDOM = np.random.default_rng(16)
# Larger than what the first request brings.
W, B = RANDOM.standard_normal((300, 128), np.float32), RANDOM.standard_normal(7, np.float32)
BOTH = {"w": W, "b": B}
# Each input, and the name of W in it.
WITHOUT_LISTING = {
    "a b+c.npy": "",
    "t.csv": "",
    **dict.fromkeys(("stored.npz", "deflated.npz", "m.safetensors", "zip.pt", "legacy.pt", "m.onnx"), "w"),
    **dict.fromkeys(("external.onnx", "m.gguf", "plain.h5", "gzip.h5", "virtual.h5", "raw.h5"), "w"),
    **dict.fromkeys(("classic.nc", "v5.mat", "m.keras", "z.zarr.zip", "v2.zarr", "v3.zarr"), "w"),
    **dict.fromkeys(("shards/model.safetensors.index.json", "shards", "torch_shards/"), "w"),
    "sharded.zarr": "",
    "v3.zarr/w": "",
}
WITH_LISTING = {"unlisted.zarr": "w", "dumps": "deep/w", "dumps/*/w.n?y": ""}


def write_hdf5():
    for name, options in (("plain", {}), ("gzip", {"chunks": (64, 128), "compression": "gzip"})):
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset("w", data=W, **options).attrs["units"] = "K"
            file["g/b"], file["soft"] = B, h5py.SoftLink("/w")
    with h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(W.shape, W.dtype)
        layout[:] = h5py.VirtualSource("gzip.h5", "w", W.shape)
        file.create_virtual_dataset("w", layout)
        file["link"] = h5py.ExternalLink("plain.h5", "g/b")
    with h5py.File("raw.h5", "w") as file:
        file.create_dataset("w", data=W, external=[("w.data", 0, W.nbytes)])
    with zipfile.ZipFile("m.keras", "w") as archive:
        archive.write("plain.h5", "model.weights.h5")


def write_zarr():
    for name, version in (("v2.zarr", 2), ("v3.zarr", 3), ("unlisted.zarr", 3)):
        group = zarr.open_group(name, mode="w", zarr_format=version)
        group.create_array("w", data=W, chunks=(128, 64), attributes={"units": "K"})
        group.create_group("g").create_array("gaps", shape=(6,), dtype="i4", chunks=(2,), fill_value=7)[2] = 1
        if name != "unlisted.zarr":
            zarr.consolidate_metadata(name)
    zarr.create_array("sharded.zarr", data=W, chunks=(50, 64), shards=(150, 128))
    shutil.make_archive("z.zarr", "zip", "unlisted.zarr")


def write_models():
    save_file(BOTH, "m.safetensors", {"format": "pt"})
    Path("shards").mkdir()
    for name, array in BOTH.items():
        save_file({name: array}, f"shards/{name}.safetensors")
    weight_map = {name: f"{name}.safetensors" for name in BOTH}
    Path("shards/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    pytorch_files.save("zip.pt", BOTH)
    pytorch_files.save("legacy.pt", BOTH, legacy=True)
    pytorch_files.save_sharded("torch_shards", {"w": W}, {"b": B})
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in BOTH.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors))
    onnx.save(model, "m.onnx")
    onnx.save(model, "external.onnx", save_as_external_data=True, location="m.data")
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_tensor("w", W)
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("q", gguf.quantize(W, kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """It has the bucket `lab`, which is also the owner of the repository `lab/data`."""
    (folder := (root := tmp_path_factory.mktemp("served")) / "lab/data").mkdir(parents=True)
    with chdir(folder), pytest.warns(UserWarning, match="onsolidated"):
        np.save("a b+c.npy", W)
        np.savetxt("t.csv", W[:60].astype(float), delimiter=",")
        np.savez("stored.npz", **BOTH)
        np.savez_compressed("deflated.npz", **BOTH)
        scipy_io.savemat("v5.mat", BOTH, do_compression=True)
        with scipy_io.netcdf_file("classic.nc", "w") as file:
            file.createDimension("t", None), file.createDimension("x", 128)
            for name in "wv":
                file.createVariable(name, "f", ("t", "x"))[:] = W
        Path("dumps/deep").mkdir(parents=True)
        (
            np.save("dumps/deep/w.npy", W),
            np.save("dumps/b.npy", B),
            Path("dumps/notes.html").write_text("<html>no"),
        )
        Path("empty.npy").touch()
        write_hdf5(), write_zarr(), write_models()
    return root


def comparable(document, base):
    """Without where it lies, and without the size of a store, which takes a listing."""
    text = json.dumps(document).replace(f"{base}/", "")
    return re.sub(r'("format": "zarr".*?"stored_bytes": )\w+', r"\1", text) if "zarr" in text else text


def check_same(cli, root, base, path, name, *, sums_chunks=True):
    local, remote = f"{root}/lab/data", base
    here, there = (cli.json("inspect", f"{each}/{path}", "--stats", "--attrs") for each in (local, remote))
    assert comparable(there, remote) == comparable(here, local)
    if sums_chunks:
        assert [each["storage"] for each in there["tensors"]] == [each["storage"] for each in here["tensors"]]
    address = f"{remote}/{path}" + f":{name}" * bool(name) + "[5:50:3, -9:]"
    np.testing.assert_array_equal(np.load(io.BytesIO(cli("copy", address, "-").data)), W[5:50:3, -9:])


@pytest.fixture(scope="module")
def plain(root):
    with servers.files(root) as server:
        yield f"{server.url}/lab/data"


@pytest.mark.parametrize("path", WITHOUT_LISTING)
def test_over_http(cli, root, plain, path):
    check_same(cli, root, plain, path, WITHOUT_LISTING[path], sums_chunks=False)


@pytest.mark.parametrize("path", WITHOUT_LISTING)
def test_indexes_that_drop_add_or_reverse_axes(cli, plain, path):
    address = f"{plain}/{path}" + f":{WITHOUT_LISTING[path]}" * bool(WITHOUT_LISTING[path])
    for index, expected in (("7", W[7]), ("7, 2", W[7, 2]), ("None, 50::-1, 3", W[None, 50::-1, 3])):
        np.testing.assert_array_equal(
            np.load(io.BytesIO(cli("copy", f"{address}[{index}]", "-").data)), expected
        )


@pytest.fixture(scope="module")
def real_web(root, tmp_path_factory):
    with nginx(root, tmp_path_factory.mktemp("nginx")) as started:
        yield started


@pytest.mark.parametrize("path", WITHOUT_LISTING)
def test_from_nginx_with_tls(cli, root, real_web, monkeypatch, path):
    monkeypatch.setenv("SSL_CERT_FILE", str(real_web[2]))
    check_same(cli, root, f"{real_web[1]}/lab/data", path, WITHOUT_LISTING[path], sums_chunks=False)


def test_an_unknown_certificate_is_refused(cli, real_web):
    assert "certificate of the server is not trusted" in cli.fails(
        "inspect", f"{real_web[1]}/lab/data/zip.pt"
    )
    assert cli.json("inspect", f"{real_web[0]}/lab/data/zip.pt")["tensors"]
    assert "does not speak TLS" in cli.fails("inspect", f"{real_web[0]}/x.npy".replace("http", "https"))


def test_certificates_for_s3(cli, real_web, monkeypatch):
    use_s3(monkeypatch, SimpleNamespace(url=real_web[1]), secret=None)
    assert "certificate in AWS_CA_BUNDLE" in cli.fails("inspect", "s3://lab/data/zip.pt")
    monkeypatch.setenv("AWS_CA_BUNDLE", "absent.pem")
    assert "certificates from absent.pem: No such file" in cli.fails("inspect", "s3://lab/data/zip.pt")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(real_web[2]))
    assert cli.json("inspect", "s3://lab/data/zip.pt")["tensors"]


@pytest.fixture(scope="module")
def bucket(root):
    with s3_server(root) as front:
        yield front


@pytest.mark.parametrize("path", WITHOUT_LISTING | WITH_LISTING)
def test_from_s3(cli, root, bucket, monkeypatch, path):
    use_s3(monkeypatch, bucket)
    check_same(cli, root, "s3://lab/data", path, (WITHOUT_LISTING | WITH_LISTING)[path])


def test_s3_checks_the_signature(cli, bucket, monkeypatch):
    use_s3(monkeypatch, bucket, secret="a-wrong-secret")
    message = cli.fails("inspect", "s3://lab/data/zip.pt", "--debug")
    assert "403 Forbidden (SignatureDoesNotMatch)" in message and "a-wrong-secret" not in message


def test_a_public_bucket_is_read_unsigned(cli, root, monkeypatch):
    with s3_server(root, is_public=True) as front:
        use_s3(monkeypatch, front, secret=None)
        check_same(cli, root, "s3://lab/data", "unlisted.zarr", "w")
        assert not any(request.headers["Authorization"] for request in front.requests)


def test_absent_things_in_s3(cli, bucket, monkeypatch):
    use_s3(monkeypatch, bucket)
    assert "no such file" in cli.fails("inspect", "s3://lab/data/absent.npy")
    assert "no such file" in cli.fails("inspect", "s3://lab/absent/")
    assert "NoSuchBucket" in cli.fails("inspect", "s3://absent/x.npy")
    assert "Did you mean w?" in cli.fails("print", "s3://lab/data/unlisted.zarr:ww")


@pytest.fixture(scope="module")
def hub(root):
    with servers.Hub(root) as started:
        yield started


@pytest.mark.parametrize("path", ["a b+c.npy", "external.onnx", "shards", "virtual.h5", *WITH_LISTING])
def test_from_the_hub(cli, root, hub, monkeypatch, path):
    use_hub(monkeypatch, hub)
    check_same(cli, root, "hf://lab/data", path, (WITHOUT_LISTING | WITH_LISTING)[path])


def test_names_on_the_hub(cli, hub, monkeypatch):
    use_hub(monkeypatch, hub)
    for address in ("hf://lab/data@refs/pr/1/zip.pt", "hf://lab/data@refs%2Fpr%2F1/zip.pt"):
        hub.api.forget()
        cli("inspect", address)
        assert f"/resolve/{hub.commit('refs/pr/1')}/" in hub.api.requests[-1].path
    cli("diff", "hf://datasets/lab/data/zip.pt", "hf://lab/data@main/shards")
    assert "no such revision" in cli.fails("inspect", "hf://lab/data@absent")
    assert "no such repository" in cli.fails("inspect", "hf://lab/absent:w")
    assert "no such file" in cli.fails("inspect", "hf://lab/data/absent.npy")
    assert "OWNER/REPO" in cli.fails("inspect", "hf://gpt2")
    assert "mean hf://lab/data@main/zip.pt?" in cli.fails("inspect", "hf://lab/data/blob/main/zip.pt")
    monkeypatch.setenv("HF_TOKEN", "hf_cut…")
    assert "Check HF_TOKEN" in cli.fails("inspect", "hf://lab/data")


def test_what_needs_a_listing_is_refused_over_http(cli, plain):
    for path in ("unlisted.zarr", "dumps", "dumps/"):
        assert "cannot be listed" in cli.fails("inspect", f"{plain}/{path}")
    assert cli.json("print", f"{plain}/unlisted.zarr:g/gaps")["values"] == [7, 7, 1, 7, 7, 7]
    assert "has nothing called 'ww'" in cli.fails("print", f"{plain}/unlisted.zarr:ww")


def test_what_is_no_tensor_file(cli, plain):
    assert "no such file" in cli.fails("inspect", f"{plain}/*.npy")
    assert "is empty" in cli.fails("inspect", f"{plain}/empty.npy")
    assert "s3:// and hf://" in cli.fails("inspect", "gs://lab/x.npy")


def test_a_server_without_ranges(cli, root):
    np.save(root / "lab/large.npy", large := np.arange(300_000.0))
    Path("scratch").mkdir()
    with servers.files(root, ranges=False) as server:
        outcome = cli("reduce", f"{server.url}/lab/large.npy[5:]", "--scratch", "scratch")
        assert float(outcome.out) == large[5:].sum() and "--scratch" in outcome.err
        assert len(server.requests) == 1 and not os.listdir("scratch")
        for path in ("v2.zarr", "gzip.h5", "shards"):
            check_same(cli, root, f"{server.url}/lab/data", path, "w", sums_chunks=False)


def test_a_workspace_serves_other_threads_as_the_viewer_needs(hub, monkeypatch):
    use_hub(monkeypatch, hub)
    with RunContext() as run, run.workspace() as work, ThreadPoolExecutor(1) as thread:
        tensor = thread.submit(lambda: work.one("hf://lab/data/zip.p?:w").values).result()
        np.testing.assert_array_equal(tensor.read((range(300), range(128))), W)


def test_raw_bytes(cli, plain):
    address = f"{plain}/w.data[3, :2]"
    values = cli.json("print", address, "--raw-dtype", "f32", "--raw-shape", "300,128")["values"]
    np.testing.assert_array_equal(np.float32(values), W[3, :2])


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".h5", ".zarr"])
def test_copies_that_take_stored_bytes_as_they_are(cli, root, plain, suffix):
    source = {".npz": "deflated", ".safetensors": "m", ".h5": "gzip", ".zarr": "v3"}[suffix] + suffix
    cli("copy", f"{plain}/{source}", f"out{suffix}")
    cli("diff", f"out{suffix}", root / "lab/data" / source)


def check_engine(engine, base):
    for path in ("stored.npz", "deflated.npz", "zip.pt", "gzip.h5", "virtual.h5", "v2.zarr", "shards"):
        found = engine.json("reduce", f"{base}/{path}:w", "--op", "max", "--axis", "0")["values"]
        np.testing.assert_array_equal(np.float32(found), W.max(0))


def test_on_dask(cluster, plain):
    before = cluster.tasks_run()
    check_engine(Cli("--engine", "dask", "--scheduler", cluster.address, "--memory", "8M"), plain)
    assert cluster.tasks_run() > before


def test_a_worker_signs_with_its_own_credentials(bucket, monkeypatch):
    pytest.importorskip("distributed")
    use_s3(monkeypatch, bucket)
    found = Cli("--engine", "dask", "--threads", "1").json("reduce", "s3://lab/data/v3.zarr:w", "--op", "max")
    assert np.float32(found["values"]) == W.max()


def test_on_the_stand_in_for_a_gpu(device, plain):
    check_engine(Cli("--engine", "gpu"), plain)
