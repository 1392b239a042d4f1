"""Loopback servers that misbehave on request."""

import hashlib
import http.client
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))


@contextmanager
def serving(handler, tls=None, **state):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, url=f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", requests=[])
        server.handle_error = lambda *_: None  # clients hang up on purpose
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Files(Handler):
    """Serves `files`. Each entry of `faults` spoils one request: a status to answer, or "cut" to stop half way."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((path, dict(self.headers)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            return self.reply(fault)
        if path.endswith("/"):
            links = [name.removeprefix(path) for name in self.server.files] + [
                "../",
                "/elsewhere/x.sdf",
                "http://127.0.0.1:1/y.sdf",
            ]
            return self.reply(
                200, "".join(f'<a href="{link}">x</a>' for link in links).encode(), {"Content-Type": "text/html"}
            )
        if path not in self.server.files:
            return self.reply(404)
        content = self.server.files[path]
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        start = int(self.headers["Range"][6:-1]) if self.headers.get("If-Range") == headers["ETag"] else 0
        headers |= {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        return self.reply(
            206 if start else 200, content[start:], headers, (len(content) - start) // 2 if fault else None
        )


class Proxy(Handler):
    """Passes requests to the port `target`, or answers 503 while `refusing` is set."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.body()
        if self.server.refusing.is_set():
            error = b"<Error><Code>SlowDown</Code><Message>busy</Message></Error>"
            return self.reply(503, b"" if self.command == "HEAD" else error, {"Content-Type": "application/xml"})
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.target)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        headers = {
            name: value for name, value in answer.getheaders() if name not in ("Transfer-Encoding", "Date", "Server")
        }
        self.reply(answer.status, answer.read(), headers)
        return upstream.close()

    do_PUT = do_POST = do_HEAD = do_DELETE = do_GET


ASPIRIN_COUNTS = {"TotalC": 9, "TotalH": 8, "TotalO": 4, "TotalN": 0}


def served_version(url, name="molecules"):
    try:
        reply = requests.get(f"{url}/v1/models/{name}/metadata", timeout=5)
    except requests.ConnectionError:
        return None
    return int(reply.json()["model_spec"]["version"]) if reply.ok else None


@contextmanager
def load_on(url):
    """Calls `molecules` without naming a version for as long as the block runs, and fails if any call does."""
    statuses, finished = [], threading.Event()

    def hammer():
        with requests.Session() as session:
            while len(statuses) < 100_000 and not finished.wait(0.02):
                try:
                    reply = session.post(
                        f"{url}/v1/models/molecules:predict", json={"instances": [ASPIRIN_COUNTS]}, timeout=30
                    )
                    statuses.append(reply.status_code)
                except requests.RequestException as error:
                    statuses.append(repr(error))

    thread = threading.Thread(target=hammer)
    thread.start()
    try:
        yield statuses
    finally:
        finished.set()
        thread.join()
    assert len(statuses) > 20
    assert set(statuses) == {200}, Counter(statuses)
