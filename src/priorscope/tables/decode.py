"""From bytes to text."""

import io

import chardet

# A few accents in a table of numbers cannot tell code pages apart, so any other has to be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def decode(raw: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text, with Unix line ends and no byte-order mark, and the encoding that it was read in."""
    encoding = encoding or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("It is not a text file. Check that its extension matches its format.")
    return io.TextIOWrapper(io.BytesIO(raw), encoding).read().removeprefix("\ufeff"), encoding
