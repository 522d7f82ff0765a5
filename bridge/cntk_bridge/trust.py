"""Finds programs that no other user could have put where they are.

The assembly's class Trust has the same rule. tools/run.py runs this file alone, so it imports only the
standard library.
"""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

_MAX_LINKS = 40
_MACOS_ADMINISTRATORS = 80


def find_program(name: str, folders: Iterable[str | Path | None] | None = None) -> Path | None:
    """The first trusted program of that name, by default on PATH. The working directory is never tried."""
    file = f"{name}.exe" if sys.platform == "win32" and not name.lower().endswith(".exe") else name
    for folder in map(Path, filter(None, os.get_exec_path() if folders is None else folders)):
        program = folder / file
        if os.access(program, os.X_OK) and program.is_file() and is_trusted(folder) and is_trusted(program):
            return program
    return None


def is_trusted(path: Path) -> bool:
    """Whether only this user and the system's administrators can change what a path leads to."""
    if not path.is_absolute():
        return False
    try:
        return _is_in_private_place(path.resolve()) if sys.platform == "win32" else _has_trusted_owners(path)
    except OSError:
        return False


def _is_in_private_place(path: Path) -> bool:
    """On Windows, only these folders are closed to other users by default."""
    trees = map(os.environ.get, ("USERPROFILE", "LOCALAPPDATA", "ProgramFiles", "ProgramFiles(x86)"))
    windows = Path(os.environ["SYSTEMROOT"])
    folder = path if path.is_dir() else path.parent
    return any(map(path.is_relative_to, filter(None, trees))) or folder in (windows, windows / "System32")


def _has_trusted_owners(path: Path) -> bool:
    """Resolves the path one name at a time, as the system does, and checks each entry on the way."""
    reached = Path("/")
    names = [*reversed(path.parts)]
    links = 0
    while names and links <= _MAX_LINKS:
        name = names.pop()
        entry = reached.parent if name == ".." else reached / name
        status = entry.lstat()
        if status.st_uid not in (0, os.geteuid()):
            return False
        if stat.S_ISLNK(status.st_mode):
            names += reversed(entry.readlink().parts or ["."])
            links += 1
            continue
        # In a sticky folder such as /tmp, only its owner can replace the next entry.
        if _others_can_write(entry, status) and not (names and status.st_mode & stat.S_ISVTX):
            return False
        reached = entry
    return not names


def _others_can_write(path: Path, status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    if not status.st_mode & stat.S_IWGRP:
        return False
    if sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path):
        return True  # the group's bits then stand for other users too
    if sys.platform == "darwin" and status.st_gid == _MACOS_ADMINISTRATORS:
        return False
    return not _is_private_group(status.st_gid)


def _is_private_group(number: int) -> bool:
    """Many systems make a group for each user, which may write that user's files by default."""
    import grp
    import pwd

    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
        group = grp.getgrgid(number)
    except KeyError:
        return False
    return number == os.getegid() and {group.gr_name, *group.gr_mem} == {user}
