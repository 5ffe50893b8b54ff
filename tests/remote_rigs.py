"""What the remote tests run on. Every client gets a loopback endpoint, and none of the user's settings.

It is both a plugin and imported, so pytest is told not to try rewriting it: PYTEST_DONT_REWRITE
"""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests import servers
from tests.conftest import NO_CLOUD, NO_HUB, NOWHERE
from tests.engine_rigs import wait_until

# Now, so that it does not take one test's variables for good.
try:
    from huggingface_hub import constants as hub_settings
except ImportError:
    hub_settings = None

ACCESS_KEY, SECRET_KEY = "tensorcli-tests", "s3-secret-of-the-tests"
_NGINX = """
daemon off; master_process off; pid {home}/pid; error_log {home}/errors;
events {{ worker_connections 512; }}
http {{
  access_log off; gzip on; gzip_types *;
  client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
  uwsgi_temp_path {home}; scgi_temp_path {home};
  server {{
    listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
    ssl_certificate {home}/certificate.pem; ssl_certificate_key {home}/key.pem;
    root {root};
  }}
}}
"""


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


@cache
def rclone():
    """Debian 12's is too old to serve S3, and may stand before a newer one."""
    for path in filter(None, (shutil.which("rclone", path=folder) for folder in os.get_exec_path())):
        if b"--auth-key" in subprocess.run([path, "serve", "s3", "--help"], capture_output=True).stdout:
            return path
    pytest.skip("no rclone that serves S3 is installed")


@contextmanager
def running(command, port):
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or servers.is_listening(port))
            assert process.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            process.kill()


@contextmanager
def nginx(root, home):
    """Gives its plain URL, its URL with TLS, and the file of its certificate."""
    plain, secure, certificate = servers.free_port(), servers.free_port(), home / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=tests"
    outputs = ["-keyout", home / "key.pem", "-out", certificate]
    command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *outputs]
    subprocess.run(command, check=True, capture_output=True)
    (home / "nginx.conf").write_text(_NGINX.format(home=home, root=root, plain=plain, secure=secure))
    with running([program("nginx"), "-e", home / "errors", "-c", home / "nginx.conf"], secure):
        yield f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}", certificate


@contextmanager
def s3_server(root, *, is_public=False):
    """rclone serves each folder of `root` as a bucket, and checks signatures. Gives a proxy before it."""
    pytest.importorskip("botocore")
    port, keys = servers.free_port(), [] if is_public else ["--auth-key", f"{ACCESS_KEY},{SECRET_KEY}"]
    options = ["--addr", f"127.0.0.1:{port}", "--config", os.devnull, "--dir-cache-time", "0s", "--read-only"]
    with (
        running([rclone(), "serve", "s3", root, *options, *keys], port),
        servers.proxy(port) as front,
    ):
        yield front


def use_s3(monkeypatch, server, *, secret=SECRET_KEY):
    """No `secret` means no credentials."""
    pytest.importorskip("botocore")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    if secret:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)


def _send_hub_client_to(monkeypatch, url):
    monkeypatch.setenv("HF_ENDPOINT", url)
    # A process that is started later reads the variables. This one may have done so already.
    monkeypatch.setattr(hub_settings, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_settings, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub_settings, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hub_settings, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub_settings, "HF_TOKEN_PATH", os.devnull)


def use_hub(monkeypatch, hub):
    pytest.importorskip("huggingface_hub")
    _send_hub_client_to(monkeypatch, hub.api.url)


@pytest.fixture
def isolated(monkeypatch):
    """No connection leaves loopback. A client that was given no server, in any process, is refused."""
    resolve, strays = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **keywords):
        if host != "127.0.0.1":
            strays.append(host)
            raise socket.gaierror(socket.EAI_NONAME, "only loopback is allowed")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in (NO_CLOUD | NO_HUB).items():
        monkeypatch.setenv(name, value)
    if hub_settings is not None:
        _send_hub_client_to(monkeypatch, NOWHERE)
    monkeypatch.setattr("tensorcli.storage.remote.client.FIRST_PAUSE_SECONDS", 0.002)
    yield
    assert not strays


@pytest.fixture
def web(isolated):
    """Serves the folder `site`, which it makes."""
    Path("site").mkdir()
    with servers.files(Path("site").resolve()) as server:
        yield server
