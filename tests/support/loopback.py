"""A server on loopback that answers GET requests. Each takes the next of its faults, until they run out."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

SIGN_IN_PAGE = 200, "text/html", b"<!DOCTYPE html><html><title>Sign in to the network</title></html>"


class LoopbackServer:
    """A fault is None for a good answer, a status, a whole (status, type, body), "cut" or "drop"."""

    def __init__(self, faults=()):
        self.faults, self.requests = list(faults), []
        self.active = self.most_active = 0
        self._lock, serve = threading.Lock(), self._serve

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    serve(self)

            def do_HEAD(self):
                self.send_error(405)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, query):
        """The status, the content type and the body. The query's keys are in lower case."""
        raise NotImplementedError

    def _serve(self, handler):
        url = urlsplit(handler.path)
        query = {key.lower(): value for key, value in parse_qsl(url.query, keep_blank_values=True)}
        with self._lock:
            self.requests.append((url.path, query))
            fault = self.faults.pop(0) if self.faults else None
            self.active += 1
            self.most_active = max(self.most_active, self.active)
        try:
            if isinstance(fault, int):
                fault = fault, "text/plain", b"busy"
            status, kind, body = fault if isinstance(fault, tuple) else self.answer(url.path, query)
        finally:
            with self._lock:
                self.active -= 1
        if fault != "drop":
            handler.send_response(status)
            handler.send_header("Content-Type", kind)
            handler.send_header("Content-Length", str(len(body)))
            handler.end_headers()
            handler.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
