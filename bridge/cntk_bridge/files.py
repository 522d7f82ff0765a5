"""Replacing a file in one step, opening one, and naming it in errors."""

from __future__ import annotations

import errno
import io
import os
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]
LEGACY_MARK = "BCN\0".encode("utf-16-le")  # how a file in CNTK's version 1 format starts
# Windows' codes for "access denied" and "sharing violation", which is how it says that a file is open.
_IN_USE = (5, 32)
_SECONDS_BETWEEN_ATTEMPTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0)


def _draft_prefix(target: Path) -> str:
    return f".saving-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _permissions(target: Path) -> int | None:
    """The permissions of the file that is to be replaced, or None if there is none."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only")
    return stat.S_IMODE(mode)


@contextmanager
def draft_of(path: FilePath, parts: Iterable[Any]) -> Iterator[Path]:
    """A temporary file with these bytes, flushed to disk beside `path`. It is removed unless it is moved."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f"{_draft_prefix(target)}{os.urandom(8).hex()}"
    try:
        permissions = _permissions(target)
        if permissions is None:
            # Windows reports a file in place of a folder as a missing path.
            if target.parent.is_file():
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A private file's draft is private from the start.
            opener = partial(os.open, mode=0o666 if permissions is None else 0o600)
            with open(draft, "xb", opener=opener) as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            if permissions is not None:
                draft.chmod(permissions)
            yield draft
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def move(source: Path, target: FilePath) -> None:
    """Rename over `target`. Waits a few seconds for a file that Windows' indexer or a scanner has open."""
    for seconds in _SECONDS_BETWEEN_ATTEMPTS:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        time.sleep(seconds)
    source.replace(target)


def write(path: FilePath, parts: Iterable[Any]) -> None:
    """Write a file atomically: whatever happens, it is either as it was or complete."""
    with draft_of(path, parts) as draft:
        move(draft, os.path.realpath(path))


def prepare_to_write(path: FilePath) -> None:
    """Raise now if `path` cannot be written, and remove the drafts of it that killed processes left."""
    with draft_of(path, []):
        target = Path(os.path.realpath(path))
    for draft in list(target.parent.glob(f"{_draft_prefix(target)}*")):
        with suppress(OSError):
            draft.unlink()


def opened(source: FilePath | bytes) -> io.BufferedIOBase:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def error_text(error: BaseException) -> str:
    """Like `str`, but a file's name is as the user spelt it. Python would double each backslash."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.strerror}: '{error.filename}'"
    return str(error)


@contextmanager
def reading(source: FilePath | bytes, verb: str = "load") -> Iterator[None]:
    """Put the file's name into an error about what it holds."""
    name = f"a buffer of {len(source)} bytes" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        kind = ValueError if isinstance(error, ValueError) else NotImplementedError
        raise kind(f"Cannot {verb} {name}: {str(error).rstrip('.')}.") from None
