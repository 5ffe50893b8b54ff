"""Servers on loopback for the remote tests and benchmark: files, a proxy, and a stand-in for the hub.

Each logs its requests, and can add delay and faults.
"""

import hashlib
import http.client
import json
import os
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit


class Stretch(NamedTuple):
    """A body that is sent straight from a file."""

    path: Path
    start: int
    count: int


class Reply(NamedTuple):
    status: int
    headers: dict | None = None
    body: bytes | Stretch = b""
    # What happens halfway through the body: "close", "reset" or "stall".
    mishap: str | None = None

    @property
    def size(self):
        return self.body.count if isinstance(self.body, Stretch) else len(self.body)


class Request:
    def __init__(self, target, headers, number, port):
        self.target, self.headers, self.number, self.client_port = target, headers, number, port
        self.path, self.query = unquote(urlsplit(target).path), urlsplit(target).query
        self.size = 0

    def __str__(self):
        return f"{self.target} {self.headers.items()}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        reply = self.server.answer(self.path, self.headers, self.client_address[1])
        self.send_response_only(reply.status)
        usual = {"Content-Length": reply.size, "Date": formatdate(usegmt=True)}
        for name, value in (usual | (reply.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        count = reply.size // 2 if reply.mishap else reply.size
        if not isinstance(reply.body, Stretch):
            self.wfile.write(reply.body[:count])
        elif count:
            with open(reply.body.path, "rb") as file:
                self.connection.sendfile(file, reply.body.start, count)
        if reply.mishap == "stall":
            self.server.stopping.wait()
        elif reply.mishap == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        self.close_connection = self.close_connection or bool(reply.mishap)


class Server(ThreadingHTTPServer):
    """`fault(request, respond)` may give a reply in place of the right one."""

    request_queue_size = 512

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.url = respond, f"http://127.0.0.1:{self.server_port}"
        self.stopping, self._turn = threading.Event(), threading.Condition()
        self.fault, self.delay = None, 0
        # With this many seconds set, replies are held until no request has come for so long. Each release
        # is then one round trip, however many requests share it and however busy the machine is.
        self.quiet = 0
        self.forget()

    def forget(self):
        self.requests, self.round_trips, self._last_arrival = [], 0, 0

    @property
    def bytes_sent(self):
        return sum(request.size for request in self.requests)

    def server_bind(self):
        # The inherited one looks this machine's name up.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request, address):
        """Clients hang up on replies that they do not want."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def _wait_for_quiet(self):
        trip, self._last_arrival = self.round_trips, time.monotonic()
        while self.round_trips == trip:
            if (left := self._last_arrival + self.quiet - time.monotonic()) > 0:
                self._turn.wait(left)
            else:
                self.round_trips += 1
                self._turn.notify_all()

    def answer(self, target, headers, port):
        with self._turn:
            self.requests.append(request := Request(target, headers, len(self.requests), port))
            if self.quiet:
                self._wait_for_quiet()
        time.sleep(self.delay)
        reply = (self.fault and self.fault(request, self.respond)) or self.respond(request)
        request.size = reply.size
        return reply


def file_reply(path, wanted):
    """`wanted` is the Range header, or None."""
    if not path.is_file():
        return Reply(404)
    size, modified = (status := path.stat()).st_size, status.st_mtime_ns
    headers = {"ETag": f'"{modified:x}-{size:x}"', "Last-Modified": formatdate(modified / 1e9, usegmt=True)}
    if wanted is None:
        return Reply(200, headers, Stretch(path, 0, size))
    first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", wanted).groups())
    if first >= size:
        return Reply(416, {"Content-Range": f"bytes */{size}"})
    last = min(last, size - 1)
    headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    return Reply(206, headers, Stretch(path, first, last + 1 - first))


def files(root, *, ranges=True):
    def respond(request):
        path = Path(root, request.path.lstrip("/"))
        if path.is_dir():
            return Reply(403) if request.path.endswith("/") else Reply(301, {"Location": f"{request.path}/"})
        return file_reply(path, request.headers["Range"] if ranges else None)

    return Server(respond)


def proxy(port):
    """Passes each request, as it is, to this port of loopback."""

    def respond(request):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            connection.request("GET", request.target, headers=dict(request.headers))
            reply = connection.getresponse()
            own = ("connection", "content-length", "transfer-encoding", "date", "server")
            headers = {name: value for name, value in reply.getheaders() if name.lower() not in own}
            return Reply(reply.status, headers, reply.read())
        finally:
            connection.close()

    return Server(respond)


class Hub:
    """Serves the folders OWNER/REPO below `root`. As on the real hub, files come from a second server, by
    signed links that expire and serve only the range that they were asked for with, if any."""

    def __init__(self, root, token=None):
        self.root, self.token, self.signature = Path(root), token, "first-signature"
        self.revisions, self.page_size = {"main", "refs/pr/1"}, 1000
        self.api, self.storage = Server(self._answer), Server(self._serve)

    def __enter__(self):
        self.api.__enter__(), self.storage.__enter__()
        return self

    def __exit__(self, *error):
        self.api.__exit__(), self.storage.__exit__()

    @staticmethod
    def commit(revision):
        return hashlib.sha1(revision.encode()).hexdigest()

    def _answer(self, request):
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        if found := re.fullmatch(r"/api/(?:model|dataset)s/([^/]+/[^/]+)(?:/revision/(.+))?", request.path):
            return self._describe(found[1], found[2] or "main")
        if found := re.fullmatch(
            r"/api/(?:model|dataset)s/([^/]+/[^/]+)/tree/[0-9a-f]{40}/?(.*)", request.path
        ):
            return self._list(request, self.root / found[1], found[2])
        found = re.fullmatch(r"/(?:datasets/)?([^/]+/[^/]+)/resolve/([0-9a-f]{40})/(.+)", request.path)
        if found and (self.root / found[1] / found[3]).is_file():
            link = f"{self.storage.url}/{found[1]}/{quote(found[3])}"
            bound = f"&{request.headers['Range']}" if request.headers["Range"] else ""
            return Reply(302, {"Location": f"{link}?Signature={self.signature}{bound}"})
        return Reply(404, {"X-Error-Code": "EntryNotFound"})

    def _describe(self, name, revision):
        if not (folder := self.root / name).is_dir():
            return Reply(404, {"X-Error-Code": "RepoNotFound"})
        if revision not in self.revisions:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        # The real hub may cut this list short too.
        listed = [{"rfilename": path.name} for path in sorted(filter(Path.is_file, folder.iterdir()))[:1]]
        document = {"id": name, "sha": self.commit(revision), "siblings": listed}
        return Reply(200, {"Content-Type": "application/json"}, json.dumps(document).encode())

    def _list(self, request, top, inside):
        if not (top / inside).is_dir():
            return Reply(404, {"X-Error-Code": "EntryNotFound"})
        query = dict(parse_qsl(request.query))
        paths = sorted((top / inside).glob("**/*" if query.get("recursive", "").lower() == "true" else "*"))
        stop = (start := int(query.get("cursor", 0))) + self.page_size
        entries = [
            {
                "type": "file" if path.is_file() else "directory",
                "path": str(path.relative_to(top)),
                "size": path.stat().st_size if path.is_file() else 0,
                "oid": "0" * 40,
            }
            for path in paths[start:stop]
        ]
        link = f"{self.api.url}{urlsplit(request.target).path}?{urlencode(query | {'cursor': stop})}"
        headers = {"Link": f'<{link}>; rel="next"'} if stop < len(paths) else {}
        return Reply(200, headers, json.dumps(entries).encode())

    def _serve(self, request):
        signed = f"Signature={self.signature}"
        if request.query not in (signed, f"{signed}&{request.headers['Range']}"):
            return Reply(403, body=b"<Error><Code>AccessDenied</Code></Error>")
        return file_reply(self.root / request.path.lstrip("/"), request.headers["Range"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def bucket(objects, page_size=1000):
    """S3 with these keys and contents, under any bucket's name. Unlike a folder, it can have any keys."""

    def listing(query):
        prefix, entries = query.get("prefix", ""), {}
        for key in sorted(key for key in objects if key.startswith(prefix)):
            name, slash, _ = key[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                entries[f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"] = None
            else:
                entries[f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size></Contents>"] = None
        stop = (start := int(query.get("continuation-token", 0))) + page_size
        page = list(entries)[start:stop]
        if stop < len(entries):
            page.append(
                f"<IsTruncated>true</IsTruncated><NextContinuationToken>{stop}</NextContinuationToken>"
            )
        return Reply(200, body=f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode())

    def respond(request):
        if "list-type" in (query := dict(parse_qsl(request.query))):
            return listing(query)
        data = objects.get(request.path.split("/", 2)[2])
        return Reply(404) if data is None else Reply(200, body=data)

    return Server(respond)
