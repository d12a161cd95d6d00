"""Text as editors save it: with or without a byte-order mark, in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import json


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


_FALLBACK = "mapgen.windows-1252"
codecs.register_error(_FALLBACK, _as_windows_1252)


def decoder_for(head: bytes) -> codecs.IncrementalDecoder:
    """A decoder for text that starts with these bytes. It never fails."""
    # Despite its home, this knows only byte-order marks and where ASCII leaves zero bytes.
    encoding = json.detect_encoding(head)
    if encoding in ("utf-16", "utf-32") or encoding.endswith(("-le", "-be")):
        return codecs.getincrementaldecoder(encoding)("replace")
    return codecs.getincrementaldecoder("utf-8-sig")(_FALLBACK)


def decode(data: bytes) -> str:
    return decoder_for(data).decode(data, final=True)


def decode_value(data: bytes) -> str:
    """An attribute of a file that may be wrong about its encoding."""
    return data.decode("utf-8", _FALLBACK)
