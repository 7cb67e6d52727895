"""Files that decoders refuse although every pixel is there."""

import re

_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"eXIf")
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_START_OF_SCAN = 0xDA
_BETWEEN_SCANS = {0xDA: 14, 0xC4: 1100, 0xDB: 520, 0xDD: 4}  # kinds of segment, and their longest


def png_without_metadata(content: bytes) -> bytes:
    parts, start = [content[:8]], 8
    while start + 12 <= len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in _PNG_PIXEL_CHUNKS:
            parts.append(content[start:end])
        start = end
    return b"".join(parts)


def jpeg_with_two_endings(content: bytes) -> tuple[bytes, bytes]:
    """The JPEG without any trailer, completed in two ways. If they decode alike, it was whole."""
    end, in_scans = 2, False
    while marker := _JPEG_MARKER.search(content, end):
        end, kind = marker.start(), marker[0][1]
        length = int.from_bytes(content[end + 2 : end + 4])
        if in_scans and length > _BETWEEN_SCANS.get(kind, -1):
            break
        in_scans |= kind == _START_OF_SCAN
        end += 2 + length
    else:
        end = len(content)
    body = content[:end].rstrip(b"\xff")
    return body + b"\x00" * 64 + b"\xff\xd9", body + b"\xb6" * 64 + b"\xff\xd9"
