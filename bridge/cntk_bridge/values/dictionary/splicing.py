"""Takes large arrays out of a serialised message, or puts them in, so that protobuf never holds them.

Protobuf would copy each of them three times. Only the lengths of the fields around
an array are touched here. Whatever looks wrong is left as it is, for protobuf to refuse.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Part = bytes | memoryview

_VARINT, _LENGTH_DELIMITED = 0, 2  # the wire types that are found beside an array
_LONGEST_HEAD = 20
_DEEPEST = 100


@dataclass(frozen=True)
class Splicer:
    """Each function is given the start and the size of some of the message's bytes."""

    read: Callable[[int, int], bytes]
    wanted: Callable[[int, int], bool]  # whether they are, or may hold, an array's data to replace
    replacement: Callable[[int, int], Part]

    def parts(self, descriptor: Any, start: int, end: int, depth: int = 0) -> list[Part]:
        """The message that lies there, with the replacements made."""
        parts: list[Part] = []
        at = start
        while at < end and depth < _DEEPEST:
            head = self.read(at, min(_LONGEST_HEAD, end - at))
            tag, tag_size = _read_varint(head, 0)
            size, head_size = _read_varint(head, tag_size)
            field = descriptor.fields_by_number.get(tag >> 3)
            wire_type = tag & 7
            body = at + head_size
            if field and wire_type == _VARINT:
                at = body
                continue
            if not field or wire_type != _LENGTH_DELIMITED or body + size > end:
                break
            if self.wanted(body, size) and (field.message_type or descriptor.name == "Packed"):
                if field.message_type:
                    inner = self.parts(field.message_type, body, body + size, depth + 1)
                else:
                    inner = [self.replacement(body, size)]
                parts += self.read(start, at + tag_size - start), _varint(sum(map(len, inner))), *inner
                start = body + size
            at = body + size
        return [*parts, self.read(start, end - start)]


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """A varint's value and where it ends. If it is cut short, the end lies beyond any message."""
    value = 0
    for index, byte in enumerate(data[start:]):
        value |= (byte & 127) << (7 * index)
        if byte < 128:
            return value, start + index + 1
    return value, 1 << 62


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
