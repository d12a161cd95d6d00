"""Checks of well-known binary (WKB) before GEOS parses it."""

import struct

MAX_COLLECTION_DEPTH = 32  # as in GDAL

_POINT, _LINE, _POLYGON, _COLLECTION = 1, 2, 3, 7
_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29


def is_curved(wkb: bytes) -> bool:
    return _shape(int.from_bytes(wkb[1:5], "little" if wkb[0] else "big")) > _COLLECTION


def is_safe(wkb: bytes) -> bool:
    """Whether it is straight and nests within the limit. GEOS recurses until the process crashes."""
    offset, parts_left = 0, [1]
    try:
        while parts_left:
            if not parts_left[-1]:
                parts_left.pop()
                continue
            parts_left[-1] -= 1
            number = struct.Struct("<I" if wkb[offset] else ">I")
            (code,) = number.unpack_from(wkb, offset + 1)
            offset += 9 if code & _HAS_SRID else 5
            shape, iso_axes = _shape(code), (code & 0xFFFF) // 1000
            axes = 2 + bool(code & _HAS_Z or iso_axes in (1, 3)) + bool(code & _HAS_M or iso_axes in (2, 3))
            if shape == _POINT:
                offset += 8 * axes
                continue
            (count,) = number.unpack_from(wkb, offset)
            offset += 4
            if shape == _LINE:
                offset += 8 * axes * count
            elif shape == _POLYGON:
                for _ in range(count):
                    offset += 4 + 8 * axes * number.unpack_from(wkb, offset)[0]
            elif _POLYGON < shape <= _COLLECTION and len(parts_left) <= MAX_COLLECTION_DEPTH:
                parts_left.append(count)
            else:
                return False
    except (IndexError, struct.error):
        return False
    return offset <= len(wkb)


def _shape(code: int) -> int:
    return (code & 0xFFFF) % 1000
