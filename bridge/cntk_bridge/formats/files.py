"""Replacing a file in one step, and naming a file in errors."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]


def _draft_prefix(target: Path) -> str:
    return f".saving-{zlib.crc32(os.fsencode(target.name)):08x}-"


@contextmanager
def draft_of(path: FilePath, parts: Iterable[Any]) -> Iterator[Path]:
    """A file with these bytes, safely on the disk that `path` is on. It is removed unless it is moved."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "Not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=_draft_prefix(target), dir=target.parent, ignore_cleanup_errors=True
        ) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def write(path: FilePath, parts: Iterable[Any]) -> None:
    """Whatever happens, the file is either as it was or complete."""
    with draft_of(path, parts) as draft:
        draft.replace(Path(path).resolve())


def prepare_to_write(path: FilePath) -> None:
    """Raise now if `path` cannot be written, and remove the drafts of it that killed processes left."""
    with draft_of(path, []):
        target = Path(path).resolve()
    for folder in list(target.parent.glob(f"{_draft_prefix(target)}*")):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def reading(source: FilePath | bytes, verb: str = "load") -> Iterator[None]:
    """Put the file's name into an error about what it holds."""
    name = f"a buffer of {len(source)} bytes" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        kind = ValueError if isinstance(error, ValueError) else NotImplementedError
        raise kind(f"Cannot {verb} {name}: {str(error).rstrip('.')}.") from None
