"""Splits a text file into words, a piece at a time, so that no line need fit in memory."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

from cntk_bridge.files import FilePath

PIECE_CHARACTERS = 1 << 20
LONGEST_UNBROKEN_TEXT = 1 << 20

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_APOSTROPHE_OUTSIDE_A_WORD = re.compile(r"'(?:(?![^\s'])|(?<![^\s']'))")


class _Characters(dict[int, str | None]):
    """A table for str.translate that turns whatever separates words into a space."""

    def __missing__(self, code: int) -> str | None:
        character = chr(code)
        category = unicodedata.category(character)
        is_format = category == "Cf" and character != "\N{ZERO WIDTH SPACE}"
        if is_format or "VARIATION SELECTOR" in unicodedata.name(character, ""):
            self[code] = None  # invisible, and found inside words: soft hyphens, joiners and the like
        elif category[0] in "LMN" or character == "\n":
            self[code] = character
        elif character in _APOSTROPHES:
            self[code] = "'"
        else:
            self[code] = " "
        return self[code]


_CHARACTERS = _Characters()


def read_words(path: FilePath) -> Iterator[str]:
    """Yield the file in pieces of whole words, with only spaces and line feeds between them.

    A word is a run of letters, digits and combining marks, with any apostrophes inside it, in lower case.
    """
    unfinished = ""
    for piece in _read_pieces(path):
        text = unfinished + piece.translate(_CHARACTERS)
        end = max(text.rfind(" "), text.rfind("\n")) + 1
        unfinished = text[end:]
        if len(unfinished) > LONGEST_UNBROKEN_TEXT:
            raise ValueError(
                f"{path} has over {LONGEST_UNBROKEN_TEXT:,} letters with no break between words."
            )
        yield _normalized(text[:end])
    yield _normalized(unfinished)


def _normalized(text: str) -> str:
    text = unicodedata.normalize("NFC", text.lower())
    return _APOSTROPHE_OUTSIDE_A_WORD.sub(" ", text)


def _read_pieces(path: FilePath) -> Iterator[str]:
    location = Path(path)
    if location.exists() and not location.is_file():
        raise ValueError(f"{path} is not a regular file. A corpus is one text file, which is read twice.")
    opener = gzip.open if location.suffix.lower() == ".gz" else open
    try:
        with opener(location, "rt", encoding="utf-8-sig") as file:
            while piece := file.read(PIECE_CHARACTERS):
                if "\0" in piece:
                    raise _not_text(path, "the byte 0x00, as UTF-16 does")
                yield piece
    except UnicodeDecodeError as error:
        raise _not_text(path, f"the invalid byte {error.object[error.start]:#04x}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}.") from None


def _not_text(path: FilePath, found: str) -> ValueError:
    return ValueError(
        f"{path} is not UTF-8 text: it has {found}. Save it as UTF-8 or, if it is gzip, end its name in .gz."
    )
