"""Takes large arrays out of a serialised message, or puts them in, so that protobuf never holds them.

It would copy each three times, into memory that is new to the process. Only the lengths of the fields around
an array are touched here. Whatever looks wrong is left as it is, for protobuf to refuse.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Part = bytes | memoryview

_NUMBER, _SIZED = 0, 2  # the wire types that are found beside an array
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
            tag, tag_size = _number(head, 0)
            size, head_size = _number(head, tag_size)
            field, body = descriptor.fields_by_number.get(tag >> 3), at + head_size
            if field and tag & 7 == _NUMBER:
                at = body
                continue
            if not field or tag & 7 != _SIZED or body + size > end:
                break
            if self.wanted(body, size) and (field.message_type or descriptor.name == "Packed"):
                if field.message_type:
                    inner = self.parts(field.message_type, body, body + size, depth + 1)
                else:
                    inner = [self.replacement(body, size)]
                parts += self.read(start, at + tag_size - start), _encoded(sum(map(len, inner))), *inner
                start = body + size
            at = body + size
        return [*parts, self.read(start, end - start)]


def _number(data: bytes, start: int) -> tuple[int, int]:
    """A number of seven bits to a byte, and where it ends; beyond the data if it does not."""
    value = 0
    for end, byte in enumerate(data[start:], start + 1):
        value |= (byte & 127) << 7 * (end - start - 1)
        if byte < 128:
            return value, end
    return value, 1 << 62


def _encoded(number: int) -> bytes:
    shifts = range(0, max(number.bit_length(), 1), 7)
    return bytes(number >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)
