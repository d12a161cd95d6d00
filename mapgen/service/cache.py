"""Tiles that were sent before, within a bound on their bytes."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache
from fastapi import Request, Response

# The key and the entry take memory too, also for an empty tile.
_ENTRY_BYTES = 1000


@dataclass(frozen=True)
class EncodedTile:
    body: bytes
    media_type: str
    etag: str

    @classmethod
    def of(cls, body: bytes, media_type: str) -> "EncodedTile":
        return cls(body, media_type, f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"')

    def reply(self, request: Request) -> Response:
        # Clients ask again each time, since the map behind an address may be replaced.
        headers = {"ETag": self.etag, "Cache-Control": "private, no-cache"}
        # A proxy that compresses the reply marks its tag as weak.
        known = {
            tag.strip().removeprefix("W/") for tag in request.headers.get("If-None-Match", "").split(",")
        }
        if known & {self.etag, "*"}:
            return Response(status_code=304, headers=headers)
        return Response(self.body, media_type=self.media_type, headers=headers)


class TileCache:
    """Belongs to the event loop, so it needs no lock."""

    def __init__(self, max_bytes: int) -> None:
        self._tiles = LRUCache[Hashable, EncodedTile](max_bytes, lambda tile: len(tile.body) + _ENTRY_BYTES)

    def size_bytes(self) -> float:
        return self._tiles.currsize

    def get(self, key: Hashable) -> EncodedTile | None:
        return self._tiles.get(key)

    def put(self, key: Hashable, tile: EncodedTile) -> None:
        if self._tiles.getsizeof(tile) <= self._tiles.maxsize:
            self._tiles[key] = tile
