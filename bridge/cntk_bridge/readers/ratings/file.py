"""Reads the files that MovieLens comes in: a user, an item, a rating and a time on each line."""

from __future__ import annotations

import csv
import math
import os
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.files import FilePath, reading
from cntk_bridge.readers.text_files import TOP_LINES, declared_separator, named_columns

_SEPARATORS = ("\t", "::", ";", ",", " ")
_FIELDS = 4
_HEADINGS = {
    "user": re.compile(r"user.?(id)?(:.*)?"),
    "item": re.compile(r"(item|movie).?(id)?(:.*)?"),
    "timestamp": re.compile(r"time.?(stamp)?(:.*)?"),
}


class Events(NamedTuple):
    """Users and items are numbered from 0, in the order that they first appear."""

    users: NDArray[np.int64]
    items: NDArray[np.int64]
    times: NDArray[np.float64]


def read_events(path: FilePath) -> Events:
    """A heading line, if there is one, says where the user, the item and the timestamp are."""
    user_ids: dict[str, int] = {}
    item_ids: dict[str, int] = {}
    users = array("q")
    items = array("q")
    times = array("d")
    with reading(path, "read"):
        for number, user, item, time in _records(os.fspath(path)):
            if not user or not item:
                raise ValueError(f"line {number} has no {'item' if user else 'user'}")
            users.append(user_ids.setdefault(user, len(user_ids)))
            items.append(item_ids.setdefault(item, len(item_ids)))
            times.append(_seconds(time, number))
        if not users:
            raise ValueError("it has no ratings")
    return Events(np.array(users), np.array(items), np.array(times))


def _records(path: str) -> Iterator[tuple[int, str, str, str]]:
    rows = _rows(path)
    top = list(islice(rows, TOP_LINES))
    first, width, columns = _layout([fields for _, fields in top])
    for number, fields in chain(top[first:], rows):
        if not max(columns) < len(fields) <= width:
            raise ValueError(
                f"line {number} has {len(fields)} field(s), not {width}. "
                "Each line needs a user, an item, a rating and a timestamp"
            )
        yield number, fields[columns[0]], fields[columns[1]], fields[columns[2]]


def _layout(top: list[list[str]]) -> tuple[int, int, list[int]]:
    """The first row of ratings, a row's width, and the columns of the user, the item and the timestamp."""
    for number, fields in enumerate(top):
        named = named_columns(fields, _HEADINGS)
        if len(named) == len(_HEADINGS):
            return number + 1, len(fields), list(named.values())
        filled = [place for place, field in enumerate(fields) if field]
        numbers = sum(math.isfinite(_number(field)) for field in fields)
        if len(filled) == _FIELDS and numbers:
            return number, len(fields), [filled[0], filled[1], filled[3]]
        if numbers < 2 and len(named) < 2 and len(filled) != sum(map(bool, top[-1])):
            continue  # a title or a note
        if named:
            missing = next(name for name in _HEADINGS if name not in named)
            raise ValueError(f"its headings ({', '.join(fields)}) have no {missing}")
        return number, _FIELDS, [0, 1, 3]
    return 0, _FIELDS, [0, 1, 3]


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """The fields of each line that has any."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            separator = _separator(list(islice(filter(str.strip, file), TOP_LINES)))
            file.seek(0)
            lines = (line.replace(separator, separator[0]) for line in file)
            reader = csv.reader(lines, delimiter=separator[0], skipinitialspace=True)
            for row in reader:
                fields = [field.strip() for field in row]
                while fields and not fields[-1]:
                    fields.pop()
                if fields:
                    yield reader.line_num, fields
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"it is not a table in UTF-8 text ({error})") from None


def _separator(top: list[str]) -> str:
    """The one that the file declares, or else the first that divides many of its top lines."""
    if top and (declared := declared_separator(top[0])):
        return declared
    rows = [sum(line.strip().count(x) > 1 for line in top) for x in _SEPARATORS]
    return next((x for x, count in zip(_SEPARATORS, rows, strict=True) if 2 * count > max(rows)), ",")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds(text: str, number: int) -> float:
    seconds = _number(text)
    if not math.isfinite(seconds):
        raise ValueError(f"line {number} has the timestamp {text!r}, which is not a number of seconds")
    return seconds
