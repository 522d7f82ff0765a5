"""The lines of a map file: `[id] path label`, or for Base64 `[id] label data`."""

from __future__ import annotations

import csv
import os
import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cntk_bridge.readers.text_files import TOP_LINES, declared_separator, lines_from, named_columns

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
_HEADINGS = {
    "id": re.compile(r"(seq(uence)?|image|img)?.?id|key"),
    "image": re.compile(
        r"(image|img|file|picture|photo)?.?(path|file|file.?name|data|base64)|image|img|picture"
    ),
    "label": re.compile(r"(label|class|category|target).?(id|index|idx|number)?"),
}
# A line with one of these is meant as data, however wrong the rest of it is.
_AN_IMAGE = re.compile(
    r"\.(jpe?g|jp2|png|bmp|tiff?|p[bgpn]m|gif|webp)\b|[a-z0-9+/]{60}|\t-?[0-9]+$", re.IGNORECASE
)
_NUMBER = re.compile(r"\+?([0-9]+)([.,][0-9]*[1-9])?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,'\xa0\u202f][0-9]{3})+")
_LARGEST_ID = 2**64 - 1


class Entry(NamedTuple):
    """One image of a map file."""

    line: int
    position: int  # of the line in the file
    key: int
    label: int
    path: str  # empty for Base64, which is read again when it is needed


class MapFile:
    """Finds how a file is laid out from its top lines. Titles and a heading there are passed over."""

    def __init__(self, name: str, path: Path, embedded: bool, labels: int) -> None:
        self._name = name
        self._path = path
        self._embedded = embedded
        self._labels = labels
        self._separator = "\t"
        self._columns = dict[str, int]()
        self._skipped = 0
        self._fraction = ""
        top = [text for _, text in islice(self._lines(0), TOP_LINES)]
        separators = "".join(map(declared_separator, top[:1])) or "".join(_SEPARATORS)
        for number, line in enumerate(top):
            candidates = [x for x in separators if x in line]
            if fitting := [x for x in candidates if self._is_heading(line, x)]:
                self._separator = fitting[0]
                self._skipped = number + 1
                self._columns = named_columns(self._cells(line, fitting[0]), _HEADINGS)
                break
            fitting = [x for x in candidates if self._is_entry(line, x)]
            if fitting or _AN_IMAGE.search(line):
                self._separator = [*fitting, *candidates, "\t"][0]
                self._skipped = number
                break

    def _is_heading(self, line: str, separator: str) -> bool:
        return {"image", "label"} <= named_columns(self._cells(line, separator), _HEADINGS).keys()

    def _is_entry(self, line: str, separator: str) -> bool:
        with suppress(ValueError):
            _, image, label = self._parts(self._cells(line, separator))
            self._whole(label, "a label", self._labels - 1)
            return not image.isdigit()
        return False

    def _lines(self, position: int) -> Iterator[tuple[int, str]]:
        for line in lines_from(self._path, position):
            yield position, os.fsdecode(line.removeprefix(BOM_UTF8)).rstrip("\r\n\x1a")
            position += len(line)

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        """The valid lines. Without ids, their keys count from 0."""
        count = 0
        for number, (position, line) in islice(enumerate(self._lines(0), 1), self._skipped, None):
            cells = self._cells(line, self._separator)
            if not any(cells):
                continue
            try:
                key, image, label = self._parts(cells)
                sequence_id = self._whole(key, "an id", _LARGEST_ID) if key else count
                index = self._whole(label, "a label", self._labels - 1)
                yield Entry(number, position, sequence_id, index, "" if self._embedded else image)
            except ValueError as error:
                problems.append(f"{self._name}, line {number}: {error}.")
            count += 1
        if self._fraction:
            warnings.warn(f"{self._name}: fractions are dropped, as in {self._fraction}.", stacklevel=1)

    def base64_at(self, position: int) -> str:
        """The image of the line that begins there."""
        _, line = next(self._lines(position), (0, ""))
        return self._parts(self._cells(line, self._separator))[1]

    def _cells(self, line: str, separator: str) -> list[str]:
        if '"' in line and len(line) <= csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            cells = line.split(separator)
        return [cell.strip(' \t"\xa0') for cell in cells]

    def _parts(self, cells: list[str]) -> tuple[str, str, str]:
        """The id, if there is one, the image and the label. Empty and further columns do not count."""
        if self._columns:
            columns = (self._columns.get(name, len(cells)) for name in _HEADINGS)
            key, image, label = (cells[x] if x < len(cells) else "" for x in columns)
        else:
            filled = [cell for cell in cells if cell]
            key = filled.pop(0) if len(filled) > 2 and self._begins_with_id(*filled[:2]) else ""
            first, second, *_ = *filled, "", ""
            image, label = (second, first) if self._embedded else (first, second)
        if not image or not label:
            form = "a label and Base64 data" if self._embedded else "a path and a label"
            separators = _SEPARATORS.get(self._separator, repr(self._separator))
            found = _shown(self._separator.join(cells))
            raise ValueError(f"expected an optional id, {form}, separated by {separators}, found {found}")
        return key, image, label

    def _begins_with_id(self, first: str, second: str) -> bool:
        if self._embedded:
            return bool(_NUMBER.match(second))
        return first.isdigit() or not second.replace(".", "", 1).isdigit()

    def _whole(self, cell: str, what: str, most: int) -> int:
        """As in CNTK, text may follow the digits. Spreadsheets may write 10 as 10.0 or 1e+01."""
        if cell.isascii() and cell.isdigit() and len(cell) <= 20 and int(cell) <= most:
            return int(cell)
        if _THOUSANDS.fullmatch(cell) and Decimal(re.sub(r"\D", "", cell)) <= most:
            raise ValueError(f"expected {what} without a separator of thousands, found {_shown(cell)}")
        digits = _NUMBER.match(cell)
        with suppress(InvalidOperation):
            number = Decimal(cell if not digits or _is_number(cell) else digits[0].replace(",", "."))
            if 0 <= number < most + 1:
                if number != int(number):
                    self._fraction = self._fraction or _shown(cell)
                return int(number)
        raise ValueError(f"expected {what} from 0 to {most}, found {_shown(cell)}")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"\+?[0-9]+\.?[0-9]*([eE][+-]?[0-9]+)?", text))


def _shown(text: str) -> str:
    return repr(text[:60])
