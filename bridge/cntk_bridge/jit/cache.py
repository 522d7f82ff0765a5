"""Compiled code on disk, by the hash of everything that went into it."""

import contextlib
import hashlib
import os
import stat
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs

from cntk_bridge.compiler.ir.extents import ceil_div

LIMIT = 256 << 20
_CHECKSUM = hashlib.sha256().digest_size
_BLOCK = 4096
# Listing a full cache is slow, so a process does it at its first write and then after this share of LIMIT.
_SHARE = 16
_room: Counter[Path] = Counter()


def directory() -> Path:
    """The cache's folder. For an account without a home, it is one that cannot be made."""
    if chosen := os.environ.get("CNTK_BRIDGE_CACHE"):
        return Path(chosen)
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        if (usual := Path(platformdirs.user_cache_dir("cntk-bridge", False))).is_absolute():
            return usual
    return Path(os.devnull, "cntk-bridge")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The stored code for a key, or else `build()`. A damaged or unwritable cache only costs time."""
    folder = directory()
    if is_shared(folder):
        warnings.warn(
            f"The kernel cache {folder} is not used, because other users can write to it. "
            "Make it private (chmod 700), or set CNTK_BRIDGE_CACHE to a folder of your own.",
            stacklevel=1,
        )
        return build()
    path = folder / f"{key}.kernel"
    if (code := _read(path)) is None:
        code = build()
        with contextlib.suppress(OSError):
            _write(path, code)
    return code


def is_shared(folder: Path) -> bool:
    """Whether someone else could put code there for this user to run."""
    try:
        return not _is_private(folder.stat())
    except OSError:
        return False


def entries(folder: Path) -> list[tuple[float, int, Path]]:
    """When each kernel was last used, the space it takes, and its file; the oldest first."""
    found = []
    # On Windows, a listing has the sizes and dates already, and asking for each file is slow.
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # another process has just removed it
                if entry.name.endswith(".kernel"):
                    status = entry.stat()
                    found.append((status.st_mtime, _space(status.st_size), Path(entry.path)))
    return sorted(found)


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # its modes say nothing about other users
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            # The open file is asked, because the folder could have been swapped since it was checked.
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    code = stored[_CHECKSUM:]
    if stored[:_CHECKSUM] != _checksum(path.stem, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return code


def _write(path: Path, code: bytes) -> None:
    folder = path.parent
    # On Windows, 0o700 in an elevated process admits only administrators. The profile is private already.
    folder.mkdir(mode=0o777 if sys.platform == "win32" else 0o700, parents=True, exist_ok=True)
    # In a folder that Windows will not let it write, `tempfile` tries 2**31 names.
    draft = folder / f"draft-{os.urandom(8).hex()}.kernel"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(_checksum(path.stem, code) + code)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _room[folder] -= _space(_CHECKSUM + len(code))
    if _room[folder] < 0:
        _room[folder] = LIMIT // _SHARE
        _trim(folder, LIMIT - _room[folder])


def _trim(folder: Path, size: int) -> None:
    kernels = entries(folder)
    excess = sum(space for _, space, _ in kernels) - size
    for _, space, path in kernels:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= space


def _space(size: int) -> int:
    return ceil_div(size, _BLOCK) * _BLOCK


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
