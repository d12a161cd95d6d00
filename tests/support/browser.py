"""Headless Chromium, and a reverse proxy to put in front of the service."""

import http.client
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from selenium import webdriver

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--window-size=1280,900",
    # No name resolves, so a page that needed the internet would fail here too.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium(folder):
    """Downloads land in `folder`."""
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert None not in (program, driver), "This test needs chromium and chromedriver on the PATH."
    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_FLAGS, f"--user-data-dir={folder / 'profile'}", *(["--no-sandbox"] if as_root else [])):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Proxy(ThreadingHTTPServer):
    """Passes /maps/* on to the port `target`, without the prefix. Any other path is an empty page."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.target = None
        self.replies = []  # path and status

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        status, headers, body = (
            200,
            [("Content-Type", "text/html")],
            b"<!doctype html><title>Elsewhere</title>",
        )
        if self.path.startswith("/maps/"):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            passed_on = {name: value for name, value in self.headers.items() if name != "Host"}
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.target)
            upstream.request(self.command, self.path.removeprefix("/maps"), sent, passed_on)
            reply = upstream.getresponse()
            status, headers, body = reply.status, reply.getheaders(), reply.read()
            upstream.close()
        self.server.replies.append((self.path, status))
        with suppress(ConnectionError):  # the browser no longer wants the tile
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_OPTIONS = forward
