"""A pytest plugin that skips a test at the moment that it needs something which Wine lacks."""

import os
from collections.abc import Generator
from typing import NoReturn

import pytest

_NO_LINKS = "Wine reports success, but makes no symbolic link"
_NO_MPI = "Several workers need cntk-bridge[mpi] and an MPI library"


def _symlink(*arguments: object, **keywords: object) -> NoReturn:
    # pytest itself tries to make a link for each temporary folder, and ignores an error but not a skip.
    raise NotImplementedError(_NO_LINKS)


os.symlink = _symlink


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    try:
        return (yield)
    except RuntimeError as error:
        if str(error).startswith((_NO_LINKS, _NO_MPI)):
            pytest.skip(str(error).partition(".")[0])
        raise
