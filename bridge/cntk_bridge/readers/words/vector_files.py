"""Reads word vectors in GloVe's and word2vec's text format: on each line a word, and then its numbers."""

import codecs
import gzip
import io
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT64, PTR
from cntk_bridge.files import FilePath
from cntk_bridge.jit.llvm import Memory
from cntk_bridge.jit.loader import compiled
from cntk_bridge.readers.ctf.scanner import PADDING, POWERS, Scanner

BLOCK_BYTES = 1 << 20
LONGEST_LINE = 1 << 24
_SAMPLE_LINES = 100  # from which the dimension is taken
_LARGEST = float(np.finfo(np.float32).max)
_SEPARATORS = b" \t\n"


def read_vectors(path: FilePath, entry: str, most: int) -> tuple[list[str], NDArray[np.float32]]:
    """The first `most` words of a file and a row for each, repeated words included."""
    with _opened(path, entry) as read:
        blocks = _blocks(read)
        top = b""
        sample: list[bytes] = []
        while len(sample) < _SAMPLE_LINES and (block := next(blocks, None)):
            top += block
            sample += [line for line in block.split(b"\n") if line.strip()][:_SAMPLE_LINES]
        promised, dimension = _header(sample) or (None, _usual_dimension(sample))
        if promised is not None:
            top = top.replace(sample[0], b"", 1)
        words: list[str] = []
        table = bytearray()  # which grows in place, so the whole is never held twice
        lines_before = 0
        for block in chain([top], blocks):
            found, rows, lines = _parse(block, dimension, most - len(words), lines_before)
            words += found
            table += rows.tobytes()
            lines_before += lines
            if len(words) == most:
                break
    if promised is not None and len(words) != min(promised, most):
        raise ValueError(f"its first line announces {promised:,} words, but {len(words):,} follow")
    return words, np.frombuffer(table, np.float32).reshape(-1, dimension)


@contextmanager
def _opened(path: FilePath, entry: str) -> Iterator[Callable[[], bytes]]:
    """A function that reads the next piece as UTF-8. The first bytes say what kind of file it is."""
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(Path(path).open("rb"))
            if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(_member(archive, entry)))
            elif entry:
                raise ValueError(f"it is not a zip file, so it has no entry '{entry}'")
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.open(file))
            if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                text = io.TextIOWrapper(file, "utf-16")
                yield lambda: text.read(BLOCK_BYTES).encode()
            else:
                file.read(3 if file.peek(3).startswith(codecs.BOM_UTF8) else 0)
                yield partial(file.read, BLOCK_BYTES)
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"the archive is damaged or incomplete: {error}") from None


def _member(archive: zipfile.ZipFile, entry: str) -> zipfile.ZipInfo:
    # macOS adds a hidden file for each one that it zips, and another for each folder.
    members = [x for x in archive.infolist() if not x.is_dir() and not Path(x.filename).name.startswith(".")]
    chosen = [x for x in members if entry in ("", x.filename, Path(x.filename).name)]
    if len(chosen) != 1:
        names = ", ".join(f"'{x.filename}'" for x in members[:20]) or "none"
        raise ValueError(f"give `entry` the name of one of the files in it, which are {names}")
    if chosen[0].flag_bits & 1:
        raise ValueError("it has a password")
    return chosen[0]


def _blocks(read: Callable[[], bytes]) -> Iterator[bytes]:
    """Whole lines, each ending in a line feed."""
    rest = b""
    while piece := read():
        # A carriage return at the very end may be the first half of a line break.
        end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
        if end:
            yield _with_line_feeds(rest + memoryview(piece)[:end])
            rest = b""
        rest += piece[end:]
        if len(rest) > LONGEST_LINE:
            raise ValueError(f"it has a line of over {LONGEST_LINE:,} bytes")
    if rest:
        yield _with_line_feeds(rest + b"\n")


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _header(sample: list[bytes]) -> tuple[int, int] | None:
    """word2vec's first line, which has the number of words and the dimension."""
    fields = sample[0].split() if sample else []
    if len(fields) != 2 or not all(field.isdigit() and len(field) < 19 for field in fields):
        return None
    count, dimension = map(int, fields)
    if count and dimension and len(sample) > 1 and b"\0" in b"".join(sample[1:]):
        raise ValueError("it is in word2vec's binary format. Save it as text")
    if not count or not dimension or len(sample) < 2:
        raise ValueError("it has no vectors")
    if 2 * dimension > LONGEST_LINE:
        raise ValueError(f"its first line announces vectors of {dimension:,} numbers, which no line can hold")
    return count, dimension


def _usual_dimension(sample: list[bytes]) -> int:
    """A word may have spaces and end in a number, so no single line settles this."""
    counts = Counter(len([*takewhile(_is_number, reversed(line.split()[1:]))]) for line in sample)
    if not counts or not (dimension := counts.most_common(1)[0][0]):
        raise ValueError(
            "it has no vectors. Each line must have a word and then numbers, with spaces between"
        )
    return dimension


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return b"_" not in field


def _parse(block: bytes, dimension: int, most: int, lines_before: int) -> tuple[list[str], NDArray[Any], int]:
    """The words and rows of a block, and its number of lines."""
    # A sound line has two bytes for each number, so among more rows than this one is faulty.
    room = min(most, len(block) // (2 * dimension) + 1)
    rows, places = np.empty((room, dimension), np.float32), np.empty((room, 3), np.int64)
    counts = np.zeros(2, np.int64)
    text = np.frombuffer(block + b"\n" * (2 * PADDING), np.uint8)
    arrays = (array.ctypes.data for array in (text, POWERS, rows, places, counts))
    _kernel()(*arrays, len(block), dimension, room)
    words = []
    for row, (start, end, is_plain) in enumerate(places[: counts[0]].tolist()):
        word = block[start:end]
        try:
            if not is_plain:
                line = block[block.rfind(b"\n", 0, start) + 1 : block.index(b"\n", start)]
                word, rows[row] = _unusual_line(line, dimension)
            words.append(_decoded(word))
        except ValueError as error:
            number = lines_before + block.count(b"\n", 0, start) + 1
            raise ValueError(f"line {number:,} {error}") from None
    return words, rows[: counts[0]], int(counts[1])


def _unusual_line(line: bytes, dimension: int) -> tuple[bytes, list[float]]:
    """For a word with spaces, a number too near a rounding tie for the kernel, or a mistake."""
    word, *fields = line.strip().rsplit(None, dimension)
    if len(fields) == dimension - 1 and line[:1].isspace():  # the word is itself a space, or empty
        word, fields = line[: line.index(word) - 1], [word, *fields]
    if len(fields) < dimension:
        raise ValueError(f"has {len(fields)} numbers, and the vectors have {dimension}")
    # "route 66" is a word, but "route 0.66" is a word and a number.
    if (ending := word.split()[1:][-1:]) and b"." in ending[0] and _is_number(ending[0]):
        raise ValueError(f"has more than the {dimension} numbers that the vectors have")
    for field in fields:
        if not _is_number(field) or not math.fabs(float(field)) <= _LARGEST:
            raise ValueError(f"has {field[:40].decode(errors='replace')!r} in place of a finite number")
    return word, [float(field) for field in fields]


def _decoded(word: bytes) -> str:
    try:
        return word.decode()
    except UnicodeDecodeError as error:
        # word2vec cuts a long word off after about 100 bytes, even in the middle of a letter.
        if error.reason == "unexpected end of data" and len(word) > 50:
            return word.decode(errors="ignore")
        raise ValueError("is not UTF-8 text") from None


@cache
def _kernel() -> Callable[..., None]:
    """Compile the parser. For each row it notes where the word starts and ends, and whether all went well."""
    scanner = Scanner(PTR, PTR, PTR, PTR, INT64, INT64, INT64)
    f = scanner.f
    powers, rows, places, counts = map(Memory, scanner.parameters[:4], (FLOAT64, FLOAT32, INT64, INT64))
    size, dimension, room = scanner.parameters[4:]
    row, lines = scanner.variable(), scanner.variable()
    with f.while_(lambda: (scanner.at.get() < size) & (row.get() < room)):
        scanner.skip_blanks()
        with f.when(scanner.on(b"\n") ^ 1):
            places[row.get() * 3] = scanner.at.get()
            scanner.skip_to(_SEPARATORS)
            places[row.get() * 3 + 1] = scanner.at.get()
            is_plain = f.cell(scanner.on(_SEPARATORS))
            with f.loop(0, dimension) as column:
                scanner.skip_blanks()
                value, valid = scanner.number(powers, FLOAT32)
                rows[row.get() * dimension + column] = value
                is_finite = (value - value).eq(0)
                is_plain.set(is_plain.get() & valid & is_finite & scanner.on(_SEPARATORS))
            scanner.skip_blanks()
            places[row.get() * 3 + 2] = (is_plain.get() & scanner.on(b"\n")).to(INT64)
            scanner.skip_to(b"\n")
            row.set(row.get() + 1)
        scanner.advance()
        lines.set(lines.get() + 1)
    counts[0], counts[1] = row.get(), lines.get()
    return compiled(f)
