"""Filling an SQLite R-tree in bulk, by Sort-Tile-Recursive packing (Leutenegger et al., 1997).

SQLite takes over ten times as long to insert the boxes one by one. So the nodes go straight into the tables
that hold the tree, as GDAL also writes them.
"""

import json
import math
import sqlite3

import numpy as np
from numpy.typing import NDArray

# Rows of west, south, east and north.
Boxes = NDArray[np.float32]

# Boxes are sorted this many at a time, which bounds the memory.
_PACKED_TOGETHER = 500_000
_ROWS_AT_ONCE = 20_000
_ROOT = 1
_ENTRY = np.dtype([("id", ">i8"), ("box", ">f4", 4)])
_SQLITE_ORDER = [0, 2, 1, 3]


def outer_boxes(bounds: NDArray[np.float64]) -> Boxes:
    """Bounds in the single precision of an R-tree, rounded outward."""
    boxes = np.nan_to_num(bounds).astype(np.float32)
    outward = np.array([-np.inf, -np.inf, np.inf, np.inf], np.float32)
    too_small = np.where(outward < 0, boxes > bounds, boxes < bounds)
    return np.where(too_small, np.nextafter(boxes, outward), boxes)


class PackedRTree:
    """Fills an empty two-dimensional `rtree` table. The boxes get ids that count up from `first_id`."""

    def __init__(self, database: sqlite3.Connection, table: str, *, first_id: int) -> None:
        self._database, self._table = database, table
        (node_bytes,) = database.execute(f'SELECT length(data) FROM "{table}_node"').fetchone()
        self._fan_out = (node_bytes - 4) // _ENTRY.itemsize
        self._node = np.dtype([("depth", ">u2"), ("count", ">u2"), ("entries", _ENTRY, self._fan_out)])
        self._node_bytes = node_bytes
        self._waiting: list[Boxes] = []
        self._leaves: list[Boxes] = []
        self._next_id, self._next_node, self._waiting_count = first_id, _ROOT + 1, 0
        self._can_pack = _can_write_nodes(database, table)

    def add(self, boxes: Boxes) -> None:
        self._waiting.append(boxes)
        self._waiting_count += len(boxes)
        if self._waiting_count >= _PACKED_TOGETHER:
            self._flush()

    def finish(self) -> None:
        if self._can_pack and not self._leaves and 0 < self._waiting_count <= self._fan_out:
            # The root is then the only leaf. Above a single child, it would break when that is emptied.
            self._pack(np.concatenate(self._waiting), self._next_id, "rowid", _ROOT)
            return
        self._flush()
        if not self._leaves:
            return
        boxes, depth = np.concatenate(self._leaves), 1
        while len(boxes) > self._fan_out:
            boxes = self._pack(boxes, self._next_node - len(boxes), "parent", self._next_node)
            depth += 1
        self._pack(boxes, self._next_node - len(boxes), "parent", _ROOT, depth=depth)

    def _flush(self) -> None:
        if not self._waiting_count:
            return
        boxes = np.concatenate(self._waiting)
        if self._can_pack:
            self._leaves.append(self._pack(boxes, self._next_id, "rowid", self._next_node))
        else:
            rows = enumerate(boxes[:, _SQLITE_ORDER].tolist(), self._next_id)
            self._database.executemany(
                f'INSERT INTO "{self._table}" VALUES (?, ?, ?, ?, ?)',
                ((number, *box) for number, box in rows),
            )
        self._next_id += len(boxes)
        self._waiting, self._waiting_count = [], 0

    def _pack(self, boxes: Boxes, first_id: int, lookup: str, first_node: int, *, depth: int = 0) -> Boxes:
        """Write one level of nodes, and the table that finds each entry's node. Gives the nodes' boxes."""
        order = _tile_order(boxes, self._fan_out)
        starts, boxes = np.arange(0, len(boxes), self._fan_out), boxes[order]
        entries = np.zeros(len(starts) * self._fan_out, _ENTRY)
        entries["id"][: len(boxes)], entries["box"][: len(boxes)] = order + first_id, boxes[:, _SQLITE_ORDER]
        nodes = np.zeros(len(starts), self._node)
        nodes["depth"], nodes["count"] = depth, np.diff(starts, append=len(boxes))
        nodes["entries"] = entries.reshape(len(starts), -1)
        blobs = (node.ljust(self._node_bytes, b"\0") for node in nodes.view(f"V{nodes.itemsize}").tolist())
        self._database.executemany(
            f'INSERT OR REPLACE INTO "{self._table}_node" VALUES (?, ?)', enumerate(blobs, first_node)
        )
        node_of = np.empty(len(boxes), np.intp)
        node_of[order] = np.arange(len(boxes)) // self._fan_out + first_node
        # One statement for many rows is faster than one for each.
        insert = f'INSERT INTO "{self._table}_{lookup}" SELECT key + ?, value FROM json_each(?)'
        for first in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = json.dumps(node_of[first : first + _ROWS_AT_ONCE].tolist())
            self._database.execute(insert, (first_id + first, rows))
        self._next_node += len(starts)
        return np.hstack(
            [np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)]
        )


def _tile_order(boxes: Boxes, fan_out: int) -> NDArray[np.intp]:
    """Strips from west to east, each a whole number of nodes, and each sorted from south to north."""
    order = np.argsort(boxes[:, 0] + boxes[:, 2])
    y, strip = boxes[:, 1] + boxes[:, 3], math.ceil(math.sqrt(len(boxes) / fan_out)) * fan_out
    strips = (order[first : first + strip] for first in range(0, len(order), strip))
    return np.concatenate([members[np.argsort(y[members])] for members in strips])


def _can_write_nodes(database: sqlite3.Connection, table: str) -> bool:
    """Not where SQLite is built in its defensive mode, as Apple's is."""
    try:
        database.execute(f'DELETE FROM "{table}_node" WHERE 0')
    except sqlite3.OperationalError:
        return False
    return True
