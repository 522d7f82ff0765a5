"""Compiled code on disk, by the hash of everything that went into it."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECKSUM = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(os.environ.get("CNTK_BRIDGE_CACHE") or platformdirs.user_cache_dir("cntk-bridge", False))


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The stored code for a key, or else `build()`. A damaged or unwritable cache only costs time."""
    path = directory() / f"{key}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM] == _checksum(key, stored[_CHECKSUM:]):
            return stored[_CHECKSUM:]
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".kernel", delete=False) as file:
            file.write(_checksum(key, code) + code)
        Path(file.name).replace(path)
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
