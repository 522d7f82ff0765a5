"""Reads the files that MovieLens comes in: a user, an item, a rating and a time on each line."""

from __future__ import annotations

import csv
import math
import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.formats.files import FilePath, reading

_SEPARATORS = ("\t", "::", ";", ",", " ")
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
    ids: tuple[dict[str, int], dict[str, int]] = {}, {}
    users, items, times = array("q"), array("q"), array("d")
    with reading(path, "read"):
        for number, user, item, time in _records(os.fspath(path)):
            if not user or not item:
                raise ValueError(f"line {number} has no {'item' if user else 'user'}")
            users.append(ids[0].setdefault(user, len(ids[0])))
            items.append(ids[1].setdefault(item, len(ids[1])))
            times.append(_seconds(time, number))
        if not users:
            raise ValueError("it has no ratings")
    return Events(np.array(users), np.array(items), np.array(times))


def _records(path: str) -> Iterator[tuple[int, str, str, str]]:
    width, columns = 0, [0, 1, 3]
    for number, fields in _rows(path):
        if not width:
            headed = _named_columns(fields)
            width, columns = (len(fields), headed) if headed else (4, columns)
            if headed:
                continue
        if not max(columns) < len(fields) <= width:
            raise ValueError(
                f"line {number} has {len(fields)} field(s), not {width}. "
                "Each line needs a user, an item, a rating and a timestamp"
            )
        yield number, fields[columns[0]], fields[columns[1]], fields[columns[2]]


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """The fields of each line that has any. The first line decides what separates them."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            first = next((line for line in file if line.strip()), "")
            separator = next((x for x in _SEPARATORS if x in first.strip()), ",")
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


def _named_columns(fields: list[str]) -> list[int] | None:
    found = {
        name: next((i for i, x in enumerate(fields) if heading.fullmatch(x.lower())), -1)
        for name, heading in _HEADINGS.items()
    }
    if max(found.values()) < 0:
        return None
    if missing := [name for name, place in found.items() if place < 0]:
        raise ValueError(f"its headings ({', '.join(fields)}) have no {missing[0]}")
    return list(found.values())


def _seconds(text: str, number: int) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise ValueError(f"line {number} has the timestamp {text!r}, which is not a number of seconds")
    return seconds
