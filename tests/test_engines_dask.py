"""The Dask engine when things go wrong, and its local cluster."""

import asyncio
import os
import pkgutil
import signal
import socket
import ssl
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.core import cpu_features
from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources
from tensorcli.engines import dask, dask_cluster
from tensorcli.engines.base import Pass, Progress
from tensorcli.engines.registry import EngineOptions
from tests.conftest import spawn
from tests.cpu_descriptions import describe_cpu
from tests.engine_rigs import Cluster, wait_until

pytestmark = pytest.mark.slow

pytest_plugins = ["tests.engine_rigs"]
pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def x():
    values = np.random.default_rng(0).standard_normal(60_000, np.float32)
    np.save("x.npy", values)
    return values


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(dask_cluster, "PATIENCE_SECONDS", 0.5)


@pytest.fixture
def engine(cluster):
    options = EngineOptions("dask", scheduler=cluster.address)
    with closing(dask.start(options, Resources(1, 1 << 30, Scratch(None)), Progress())) as started:
        yield started


def kill_in_mid_job(monkeypatch, process):
    replies, open_reply = [], dask.open_reply

    def open_and_kill(reply):
        replies.append(reply)
        if len(replies) == 3:
            process.kill()
        return open_reply(reply)

    monkeypatch.setattr(dask, "open_reply", open_and_kill)


def test_a_killed_worker_does_not_change_the_answer(cli, cluster, x, monkeypatch):
    [victim] = cluster.add_workers(1)
    kill_in_mid_job(monkeypatch, victim)
    cli(
        "transform", "x.npy", "--expr", "-x", "-o", "y.npy", "--scheduler", cluster.address, "--memory", "64K"
    )
    assert victim.wait(10) == -signal.SIGKILL
    assert np.array_equal(np.load("y.npy"), -x)


def test_a_cluster_that_falls_apart(cli, x, monkeypatch, tmp_path_factory, impatient):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        words = ("scan", "x.npy", "-o", "y.npy", "--scheduler", own.address, "--memory", "64K")
        assert f"dask worker {own.address}" in cli.fails(*words)
        kill_in_mid_job(monkeypatch, *own.add_workers(1))
        assert "has no workers" in cli.fails(*words)
        own.add_workers(1)
        own.client.close()
        kill_in_mid_job(monkeypatch, own.scheduler)
        assert "went away" in cli.fails(*words)


def test_an_unreachable_scheduler(cli, x, impatient):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}" in cli.fails(
            "reduce", "x.npy", "--scheduler", address
        )


def test_a_missing_extra(cli, x, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install '.[dask]'" in cli.fails("reduce", "x.npy", "--engine", "dask")


@pytest.mark.parametrize(
    ("version", "message"), [("0.0.0", "has tensorcli 0.0.0"), (None, "has no tensorcli")]
)
def test_a_worker_with_another_installation(cli, cluster, x, version, message):
    def pretend():
        sys.real_tensorcli = pkgutil.resolve_name("tensorcli")
        sys.modules["tensorcli"] = version and type("Old", (), {"__version__": version})

    def restore():
        sys.modules["tensorcli"] = sys.real_tensorcli

    worker = min(cluster.client.nthreads())
    cluster.client.run(pretend, workers=[worker])
    try:
        assert f"{worker} {message}" in cli.fails("reduce", "x.npy", "--scheduler", cluster.address)
    finally:
        cluster.client.run(restore, workers=[worker])


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs a path that differs by process")
def test_a_path_that_workers_cannot_see(cli, cluster, x):
    path = "/proc/self/cwd/x.npy"
    assert f"cannot see {path}" in cli.fails("reduce", path, "--scheduler", cluster.address)


def fail_or_dawdle(backend, path):
    if path.name != "late":
        path.read_bytes()
    time.sleep(0.4)
    path.touch()


def test_an_error_arrives_as_itself_and_settle_waits_for_the_rest(engine, tmp_path):
    with pytest.raises(IsADirectoryError) as caught:
        list(engine.map(fail_or_dawdle, [tmp_path, tmp_path / "late"], Pass("", 0, 2, 0)))
    assert caught.value.filename == str(tmp_path)
    engine.settle()
    assert (tmp_path / "late").exists()


def test_an_output_that_workers_cannot_see(engine, tmp_path):
    with pytest.raises(TensorError, match=r"cannot see .*absent"):
        list(engine.map(fail_or_dawdle, [tmp_path / "absent"], Pass("", 0, 1, 0)))


def echo(backend, item):
    return item


def test_items_are_drawn_a_few_at_a_time_and_keep_their_types(engine):
    drawn = []
    items = (drawn.append(number) or [(len, "task?"), number] for number in range(30))
    for number, result in enumerate(engine.map(echo, items, Pass("", 0, 30, 0))):
        assert result == [(len, "task?"), number]
        assert len(drawn) <= number + 2 * engine.workers


@pytest.mark.parametrize("stop_signal", [0, signal.SIGINT, signal.SIGHUP])
def test_a_local_cluster_is_private_and_quiet_and_leaves_nothing(x, stop_signal):
    os.mkdir("scratch")
    # Tiny blocks make the job last until the signal.
    memory = "4K" if stop_signal else "256K"
    options = ("--engine", "dask", "--threads", "2", "--scratch", "scratch", "--memory", memory)
    process = spawn("transform", "x.npy", "--expr", "-x", "-o", "y.npy", *options, start_new_session=True)
    try:
        wait_until(
            lambda: process.poll() is not None or any(path.stat().st_size for path in Path().glob(".y.npy*"))
        )
        if stop_signal:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            listening = {
                port.laddr.ip for one in family for port in one.net_connections() if port.status == "LISTEN"
            }
            assert listening == {"127.0.0.1"}
            os.killpg(process.pid, stop_signal)
        # The pipes reach their ends only once every process that inherited them is gone.
        assert process.communicate(timeout=60) == (b"", b"")
    finally:
        process.kill()
    assert process.returncode == (128 + stop_signal if stop_signal else 0)
    assert {str(path) for path in Path().rglob("*")} == {"x.npy", "scratch", *["y.npy"] * (not stop_signal)}
    assert stop_signal or np.array_equal(np.load("y.npy"), -x)


async def answers(address, seconds=0.3, **settings):
    """Whether a Dask client with these settings gets as far as an answer."""
    from distributed.core import rpc

    with suppress(OSError):
        async with rpc(address, timeout=seconds, connection_args=settings) as server:
            return "type" in await server.identity()
    return False


def test_a_local_cluster_lets_only_this_process_in():
    from distributed import Security

    with closing(dask.start(EngineOptions("dask"), Resources(1, 1 << 30, Scratch(".")), Progress())) as local:
        cluster = local._client.cluster
        [nanny] = cluster.workers.values()
        own = cluster.security.get_connection_args("client")
        other_key = Security.temporary().get_connection_args("client")["ssl_context"]
        no_key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for context in (other_key, no_key):
            # So that it is the cluster that refuses, and not the client.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        for address in (cluster.scheduler_address, nanny.address, nanny.worker_address):
            assert not asyncio.run(answers(address.replace("tls:", "tcp:")))
            assert not asyncio.run(answers(address, ssl_context=no_key))
            assert not asyncio.run(answers(address, ssl_context=other_key))
            assert asyncio.run(answers(address, seconds=30, **own))


def test_workers_forget_a_file_between_commands(cli, cluster):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=np.ones(1000), chunks=(10,))
    words = ("--scheduler", cluster.address, "--memory", "8K")
    assert cli("reduce", "x.h5:x", *words).out == "1000.0\n"
    with h5py.File("x.h5", "a") as file:
        file["x"][...] = 2
        file.create_dataset("y", data=np.full(1000, 3.0), chunks=(10,))
    assert [cli("reduce", f"x.h5:{name}", *words).out for name in "xy"] == ["2000.0\n", "3000.0\n"]


def test_workers_check_a_members_crc(cli, cluster, x):
    np.savez("x.npz", x=x)
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[100_000] ^= 1
    Path("x.npz").write_bytes(damaged)
    assert "CRC" in cli.fails("reduce", "x.npz", "--scheduler", cluster.address, "--memory", "1M")


def test_a_worker_makes_no_store_of_its_own(cli, x, monkeypatch):
    """The encoder is given a folder that is not there, as on a worker with another file system."""
    writer = pytest.importorskip("tensorcli.formats.zarr.writer")
    encoder = writer._ChunkWriter
    monkeypatch.setattr(writer, "_ChunkWriter", lambda folder, *rest: encoder("private/store", *rest))
    assert "y.zarr" in cli.fails("copy", "x.npy", "y.zarr")


@pytest.mark.parametrize(
    "words",
    ["sort x.npy -o y.h5 --memory 128K", "copy x.npy y.h5 --compression gzip --chunks 1000 --memory 512K"],
)
def test_a_worker_is_killed_while_spilling_or_compressing(cli, cluster, x, monkeypatch, words):
    [victim] = cluster.add_workers(1)
    kill_in_mid_job(monkeypatch, victim)
    cli(*words.split(), "--scheduler", cluster.address)
    assert victim.wait(10) == -signal.SIGKILL
    with h5py.File("y.h5") as file:
        assert np.array_equal(file["x"], np.sort(x) if "sort" in words else x)


@contextmanager
def slow_link(address, bytes_per_second):
    """A proxy on loopback for the scheduler at `address`. Gives its own address, and the sizes sent back."""
    received = []

    def forward(source, target, is_reply):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
                if is_reply:
                    received.append(len(data))
                    time.sleep(len(data) / bytes_per_second)
        target.close()

    def serve():
        with suppress(OSError):
            while True:
                near = server.accept()[0]
                far = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=forward, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}", received
        server.shutdown(socket.SHUT_RDWR)


def test_a_reply_that_takes_seconds_to_arrive_is_fetched_once(cluster):
    values = np.random.default_rng(0).standard_normal(1 << 18, np.float32)
    np.save("x.npy", values)
    with slow_link(cluster.address, values.nbytes / 2.5) as (address, received):
        process = spawn("transform", "x.npy", "--expr", "-x", "-o", "-", "--scheduler", address)
        try:
            out, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert out.endswith((-values).tobytes())
    assert values.nbytes / 2 < sum(received) < 1.5 * values.nbytes


@pytest.mark.parametrize(
    ("stuck", "stop_signal"),
    [("worker", signal.SIGINT), ("scheduler", signal.SIGTERM), ("local worker", signal.SIGTERM)],
)
def test_a_signal_stops_a_job_whose_cluster_is_stuck(cluster, x, stuck, stop_signal):
    where = ("--engine=dask", "--threads=1") if stuck == "local worker" else ("--scheduler", cluster.address)
    process = spawn("transform", "x.npy", "--expr", "-x", "-o", "y.npy", "--memory", "4K", *where)
    victims = []
    try:
        wait_until(lambda: any(path.stat().st_size for path in Path().glob(".y.npy*")))
        if stuck == "local worker":
            children = psutil.Process(process.pid).children()
            victims = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        else:
            victims = [cluster.scheduler] if stuck == "scheduler" else cluster.processes[1:3]
        assert victims
        for victim in victims:
            victim.send_signal(signal.SIGSTOP)
        # Long enough for the job to be waiting for them.
        time.sleep(1.2)
        process.send_signal(stop_signal)
        assert process.communicate(timeout=15) == (b"", b"")
    finally:
        process.kill()
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(signal.SIGCONT)
    assert process.returncode == 128 + stop_signal
    assert os.listdir() == ["x.npy"]


def disabled_features(backend, item):
    """As the process had them when it started, which is before it imported NumPy."""
    return psutil.Process().environ().get(cpu_features.DISABLED_FEATURES, "")


def test_local_workers_avoid_avx512_on_zen_4_and_the_caller_is_left_alone(monkeypatch):
    describe_cpu(monkeypatch, "Zen 4")
    before = dict(os.environ)
    resources = Resources(1, 1 << 30, Scratch("."))
    with closing(dask.start(EngineOptions("dask"), resources, Progress())) as local:
        assert os.environ == before
        [found] = local.map(disabled_features, [0], Pass("", 0, 1, 0))
    assert "X86_V4" in found.split() and os.environ == before
