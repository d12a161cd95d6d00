"""Overpass and Geofabrik on loopback, with the faults that the real services have.

    with OverpassServer(osm_file, faults=["timeout remark", 429]) as overpass:
        settings = overpass.settings(cache_folder)

Each request takes the next fault, and once they are used up the server behaves.
"""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import osmium
import shapely

from mapgen.config.sources import SourceSettings

BUSY_PAGE = b"<html><body><p>Error: runtime error: The server is probably too busy.</p></body></html>"

_STRING = r'"(?:[^"\\]|\\.)*"'
_STATEMENT = rf'(way|relation\["type"="multipolygon"\])\[({_STRING})\]\(([-\d.,]+)\);'
_QUERY = rf"\[out:json\]\[timeout:\d+\];\(((?:{_STATEMENT})+)\);\(\._;>;\);out body;"


class _Server:
    def __init__(self, faults):
        self.faults, self.requests = list(faults), []
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer(self)

            def do_POST(self):
                answer(self)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self._closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def settings(self, cache, **changes):
        """Both addresses lead here, so that a wrong choice of service cannot reach a public one."""
        urls = {"overpass_url": f"{self.url}/api/interpreter", "geofabrik_url": f"{self.url}/index-v1.json"}
        return SourceSettings(cache=cache, **urls | {"overpass_wait_s": 0, "retry_wait_s": 0} | changes)

    def _send(self, request, body, fault=None, *, status=200, headers=None):
        """A fault is a status, "html", "cut" (the connection drops halfway) or "silence"."""
        if fault == "silence":
            self._closing.wait()
            return
        if isinstance(fault, int) or fault == "html":
            status, body, headers = 200 if fault == "html" else fault, BUSY_PAGE, None
        request.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(body[: len(body) // 2] if fault == "cut" else body)


class OverpassServer(_Server):
    """Answers queries from an OSM file. More faults: "timeout remark", "partial remark" and "half json"."""

    def __init__(self, osm_file, *, faults=()):
        super().__init__(faults)
        self._elements = {"node": {}, "way": {}, "relation": {}}
        for item in osmium.FileProcessor(osm_file):
            element = _element(item)
            self._elements[element["type"]][item.id] = element
        self._busy = threading.Lock()
        self.saw_parallel_requests = False

    def _answer(self, request):
        if request.command == "GET":  # it is no Geofabrik
            return self._send(request, b"", 404)
        form = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        query = parse_qs(form).get("data", [""])[0]
        self.requests.append(query)
        fault = self.faults.pop(0) if self.faults else None
        understood = re.fullmatch(_QUERY, query)
        if request.headers["User-Agent"].lower().startswith(("python", "curl")):
            return self._send(request, b"", 406)
        if not understood:
            return self._send(request, b"", 400)
        if not self._busy.acquire(blocking=False):
            self.saw_parallel_requests = True
            return self._send(request, b"", 429)
        answer = {"version": 0.6, "generator": "Overpass API", "elements": self._select(understood[1])}
        self._busy.release()
        if fault in ("timeout remark", "partial remark"):
            kept = 0 if fault == "timeout remark" else len(answer["elements"]) - 1
            answer["elements"] = answer["elements"][:kept]
            answer["remark"] = 'runtime error: Query timed out in "query" at line 1 after 61 seconds.'
        body = json.dumps(answer, indent=1).encode()
        return self._send(request, body[: len(body) // 2] if fault == "half json" else body, fault)

    def _select(self, statements):
        nodes, ways, relations = self._elements.values()
        chosen = {"way": set(), "relation": set()}

        def meets(way, box):
            points = [(nodes[node]["lon"], nodes[node]["lat"]) for node in ways[way]["nodes"]]
            return len(points) > 1 and box.intersects(shapely.LineString(points))

        for kind, key, corners in re.findall(_STATEMENT, statements):
            south, west, north, east = map(float, corners.split(","))
            box, key = shapely.box(west, south, east, north), json.loads(key)
            if kind == "way":
                chosen["way"] |= {way for way in ways if key in ways[way]["tags"] and meets(way, box)}
                continue
            for relation in relations.values():
                members = {member["ref"] for member in relation["members"]} & ways.keys()
                if key in relation["tags"] and any(meets(way, box) for way in members):
                    chosen["relation"].add(relation["id"])
                    chosen["way"] |= members
        used = {node for way in chosen["way"] for node in ways[way]["nodes"]}
        return [
            self._elements[kind][key]
            for kind, keys in {"node": used, **chosen}.items()
            for key in sorted(keys)
        ]


class GeofabrikServer(_Server):
    """Serves {id: (outline in lon/lat, PBF file)}. One more fault for extracts: "flipped byte"."""

    def __init__(self, regions, *, faults=(), index_faults=(), checksums=True, ranges=True):
        """`checksums` may also be "stale"."""
        super().__init__(faults)
        self.regions, self.index_faults = dict(regions), list(index_faults)
        self._checksums, self._ranges = checksums, ranges

    def settings(self, cache, **changes):
        return super().settings(cache, **{"overpass_max_km2": 0} | changes)

    @property
    def downloads(self):
        """The region and the Range header of each request for an extract."""
        return [
            (path[1:].removesuffix("-latest.osm.pbf"), span)
            for path, span in self.requests
            if path.endswith(".pbf")
        ]

    def _answer(self, request):
        self.requests.append((request.path, request.headers["Range"]))
        if request.path == "/index-v1.json":
            return self._send(request, self._index(), self.index_faults.pop(0) if self.index_faults else None)
        name, _, suffix = request.path[1:].partition("-latest.osm.pbf")
        if name not in self.regions or (suffix and not self._checksums):
            return self._send(request, b"", 404)
        body = Path(self.regions[name][1]).read_bytes()
        if suffix:
            body = b"yesterday's" if self._checksums == "stale" else body
            return self._send(request, f"{hashlib.md5(body).hexdigest()}  {name}-latest.osm.pbf\n".encode())
        fault = self.faults.pop(0) if self.faults else None
        if fault == "flipped byte":
            body = body[:-20] + bytes([body[-20] ^ 0xFF]) + body[-19:]
        if not self._ranges or not request.headers["Range"]:
            return self._send(request, body, fault)
        start = int(re.fullmatch(r"bytes=(\d+)-", request.headers["Range"])[1])
        if start >= len(body):
            return self._send(request, b"", 416)
        span = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
        return self._send(request, body[start:], fault, status=206, headers=span)

    def _index(self):
        features = [
            {
                "type": "Feature",
                "properties": {
                    "id": name,
                    "parent": "north-america",
                    "urls": {"pbf": f"{self.url}/{name}-latest.osm.pbf"},
                },
                "geometry": shapely.geometry.mapping(outline),
            }
            for name, (outline, _) in self.regions.items()
        ]
        return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def _element(item):
    if item.is_node():
        return {"type": "node", "id": item.id, "lat": item.lat, "lon": item.lon}
    if item.is_way():
        return {
            "type": "way",
            "id": item.id,
            "nodes": [node.ref for node in item.nodes],
            "tags": dict(item.tags),
        }
    members = [{"type": "way", "ref": way.ref, "role": way.role} for way in item.members if way.type == "w"]
    return {"type": "relation", "id": item.id, "members": members, "tags": dict(item.tags)}
