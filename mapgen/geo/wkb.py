"""Checks of well-known binary (WKB) before GEOS parses it."""

import struct

MAX_COLLECTION_DEPTH = 32  # as in GDAL

_POINT, _LINE, _POLYGON, _MULTIPOLYGON, _COLLECTION = 1, 2, 3, 6, 7
# A polyhedral surface, a TIN and a triangle, and the types that have the same layout.
_SURFACES = {15: _MULTIPOLYGON, 16: _MULTIPOLYGON, 17: _POLYGON}
_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29


def is_curved(wkb: bytes) -> bool:
    shape = _shape(int.from_bytes(wkb[1:5], "little" if wkb[0] else "big"))
    return shape > _COLLECTION and shape not in _SURFACES


def readable(wkb: bytes) -> bytes | None:
    """The WKB in a form that GEOS reads, with 3D surfaces relabelled as multipolygons.

    None if it is damaged, curved, or nests beyond the limit: GEOS recurses until the process crashes.
    """
    offset, parts_left, result = 0, [1], bytearray(wkb)
    try:
        while parts_left:
            if not parts_left[-1]:
                parts_left.pop()
                continue
            parts_left[-1] -= 1
            number = struct.Struct("<I" if wkb[offset] else ">I")
            (code,) = number.unpack_from(wkb, offset + 1)
            if _shape(code) in _SURFACES:
                code += _SURFACES[_shape(code)] - _shape(code)
                number.pack_into(result, offset + 1, code)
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
                return None
    except (IndexError, struct.error):
        return None
    return bytes(result) if offset <= len(wkb) else None


def _shape(code: int) -> int:
    return (code & 0xFFFF) % 1000
