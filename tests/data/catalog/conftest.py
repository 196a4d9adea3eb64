"""A loopback server for downloads, which also implements Kaggle's download API."""

import base64
import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kagglesdk import kaggle_env


class DownloadServer(ThreadingHTTPServer):
    """A server of `files[name]` at /<mode>/<name>, and of `files["kaggle"]` as any Kaggle archive.

    The modes are "ok", "ranged" (with range requests), "missing" (status 404), "truncated" (only
    the first response), "html" (a login page) and "corrupt" (one extra byte).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), DownloadHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # the path of each GET
        self.api_failures = []  # for the next API calls: a status code, or None to disconnect
        # The remaining attributes apply to the mode "ranged".
        self.offsets = []  # the first byte of each response
        self.get_drop_offset = lambda offset: None  # where the connection is dropped
        self.supports_ranges = lambda: True
        self.supports_if_range = True
        self.has_weak_etag = False
        self.reported_md5 = None  # overrides the true digest


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        _, mode, name = self.path.split("/")
        body = self.server.files[name]
        # The limit turns an endless retry loop into a test failure.
        if mode == "missing" or len(self.server.requests) > 200:
            self.send_error(404)
        elif mode == "ranged":
            self.send_range(body)
        elif mode == "truncated" and self.server.requests.count(self.path) == 1:
            self.send_body(body[:100], {"Content-Length": len(body)})
        else:
            self.send_body(
                {"html": b"\n<!DOCTYPE html><p>Sign in", "corrupt": body + b"!"}.get(mode, body)
            )

    def do_POST(self):
        """Respond to a Kaggle API call with a failure, metadata or a redirect to the archive."""
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.api_failures:
            if status_code := self.server.api_failures.pop(0):
                self.send_error(status_code)
        elif "kaggle" not in self.server.files:
            self.send_error(403)
        elif self.path.endswith("GetDataset"):
            metadata = json.dumps({"currentVersionNumber": 1}).encode()
            self.send_body(metadata, {"Content-Type": "application/json"})
        else:
            self.send_body(b"", {"Location": f"{self.server.url}/ranged/kaggle"}, 302)

    def send_range(self, body):
        """Send the requested byte range of `body`, injecting the server's configured faults."""
        server, md5 = self.server, hashlib.md5(body)
        headers = {
            "Accept-Ranges": "bytes",
            "ETag": f'"{md5.hexdigest()}"',
            "x-goog-hash": f"md5={base64.b64encode(server.reported_md5 or md5.digest()).decode()}",
        }
        validator = headers["ETag"]
        if server.has_weak_etag:
            headers["ETag"] = f"W/{validator}"
            headers["Last-Modified"] = validator = "Mon, 01 Jan 2024 00:00:00 GMT"
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        is_stale = server.supports_if_range and self.headers.get("If-Range", validator) != validator
        if is_stale or not server.supports_ranges():
            offset = 0
        if offset >= len(body):
            self.send_error(416)
            return
        server.offsets.append(offset)
        headers["Content-Length"] = len(body) - offset
        content = body[offset : server.get_drop_offset(offset)]
        self.send_body(content, headers, 206 if offset else 200)

    def send_body(self, body, headers=None, status_code=200):
        self.send_response(status_code)
        defaults = {"Content-Type": "application/octet-stream", "Content-Length": len(body)}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):  # a client may read only the headers
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A running DownloadServer, which also replaces Kaggle's API endpoint."""
    with DownloadServer() as download_server:
        for environment in kaggle_env.KaggleEnv:
            monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, download_server.url)
        # Hide the developer's own Kaggle credentials.
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("KAGGLE_API_TOKEN", raising=False)
        monkeypatch.setenv("KAGGLE_CONFIG_DIR", str(tmp_path / "kaggle"))
        monkeypatch.setenv("KAGGLE_USERNAME", "test")
        monkeypatch.setenv("KAGGLE_KEY", "test")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        # For its User-Agent header, kagglehub would scan every loaded module on each request.
        monkeypatch.setattr("kagglehub.clients.search_lib_in_call_stack", lambda library: None)
        monkeypatch.setattr("rotsig.data.catalog.transfer.RETRY_DELAY_SECONDS", 0)
        threading.Thread(target=download_server.serve_forever, args=[0.01], daemon=True).start()
        yield download_server
        download_server.shutdown()
