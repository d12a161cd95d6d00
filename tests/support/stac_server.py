"""A STAC API, a token service and a blob store on loopback, which behave as Planetary Computer's do.

tests.support.naip starts it. It is a process of its own because GDAL holds the GIL during some requests.
"""

import json
import re
import ssl
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

LOCK = threading.Lock()
STATE = {
    "items": [],
    "files": {},  # by the path of their URL
    "page_size": 250,
    "signed": True,
    "etags": True,
    "latency_s": 0,  # before each answer
    "token_life_s": 2700,
    "token_uses": None,  # the requests after which a token expires early
    "tokens": {},
    "faults": {"search": [], "token": [], "blob": []},  # each spoils one request, in order
    "log": [],
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.entry = {}
        if url.path == "/control":
            with LOCK:
                STATE.update(body)
                return self.send_json({key: STATE[key] for key in ("log", "tokens", "faults")})
        route = (
            "search" if url.path == "/stac/search" else "token" if url.path.startswith("/token/") else "blob"
        )
        self.entry = {"route": route, "method": self.command, "path": url.path, "time": time.monotonic()}
        self.entry |= {"range": self.headers.get("Range"), "agent": self.headers.get("User-Agent")}
        with LOCK:
            STATE["log"].append(self.entry)
            self.fault = STATE["faults"][route].pop(0) if STATE["faults"].get(route) else None
        time.sleep(STATE["latency_s"])
        if isinstance(self.fault, int):
            return self.send(self.fault, b"busy", {"Retry-After": "1"} if self.fault == 429 else {})
        if self.fault == "html":
            return self.send(200, b"<!DOCTYPE html><html>Sign in to the network</html>")
        if self.fault in ("drop", "hang"):
            self.close_connection = True
            return time.sleep(30 if self.fault == "hang" else 0)
        return getattr(self, route)(url, body)

    do_GET = do_HEAD = do_POST = answer

    def search(self, url, body):
        if self.command != "POST":
            return self.send(405, b"")
        points = re.findall(r"\[(-?[\d.e-]+), (-?[\d.e-]+)\]", json.dumps(body["intersects"]))
        xs, ys = ([float(point[axis]) for point in points] for axis in (0, 1))
        found = [
            item
            for item in STATE["items"]
            if item.get("collection", "naip") in body["collections"]
            and item["bbox"][0] <= max(xs)
            and item["bbox"][2] >= min(xs)
            and item["bbox"][1] <= max(ys)
            and item["bbox"][3] >= min(ys)
        ]
        start = 0 if self.fault == "repeat" else int(body.get("token", "next:0").split(":")[1])
        end = start + min(body.get("limit", 250), STATE["page_size"])
        link = {"rel": "next", "method": "POST", "href": f"http://{self.headers['Host']}{url.path}"}
        links = [link | {"body": body | {"token": f"next:{end}"}}] if end < len(found) else []
        return self.send_json({"type": "FeatureCollection", "features": found[start:end], "links": links})

    def token(self, url, _):
        if url.path != "/token/naipeuwest/naip":
            return self.send(404, b"")
        signature, expiry = f"SECRET{uuid.uuid4().hex}", time.time() + STATE["token_life_s"]
        STATE["tokens"][signature] = {"expiry": expiry, "uses": 0}
        stamp = datetime.fromtimestamp(expiry, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return self.send_json({"msft:expiry": stamp, "token": f"sp=rl&sig={signature}"})

    def blob(self, url, _):
        if STATE["signed"]:
            token = STATE["tokens"].get(parse_qs(url.query).get("sig", [""])[0])
            if not token or token["expiry"] < time.time() or token["uses"] == STATE["token_uses"]:
                return self.send(403, b"<Error><Code>AuthenticationFailed</Code></Error>")
            token["uses"] += 1
        if unquote(url.path) not in STATE["files"]:
            return self.send(404, b"<Error><Code>BlobNotFound</Code></Error>")
        path = Path(STATE["files"][unquote(url.path)])
        size = path.stat().st_size
        headers = {"Accept-Ranges": "bytes"}
        headers |= {"ETag": f'"{path.stat().st_mtime_ns}"'} if STATE["etags"] else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if self.command == "HEAD":
            return self.send(200, b"", headers | {"Content-Length": size})
        if not wanted or self.fault == "whole":
            return self.send(200, path.read_bytes(), headers)
        first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
        with path.open("rb") as file:
            file.seek(first)
            content = file.read(last + 1 - first)
        return self.send(206, content, headers | {"Content-Range": f"bytes {first}-{last}/{size}"})

    def send_json(self, value):
        self.fault = None
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, content, headers=None):
        sent = (
            b""
            if self.command == "HEAD"
            else content[: len(content) // 2]
            if self.fault == "cut"
            else content
        )
        self.entry |= {"status": status, "bytes": len(sent)}
        self.close_connection |= self.fault == "cut"
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients hang up when they have enough
            super().handle_error(request, client_address)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    if sys.argv[1:]:  # a certificate and its key
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[1:])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # ends with the parent, however that ends
