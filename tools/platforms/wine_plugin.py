"""A pytest plugin for Wine. It skips what Wine lacks, and can run a sample of the tests."""

import os
import zlib
from collections.abc import Generator
from typing import NoReturn

import pytest

_NO_LINKS = "Wine reports success, but makes no symbolic link"
_NO_MPI = "Several workers need cntk-bridge[mpi] and an MPI library"
# These meet the operating system most, so a sample has all of them.
_NEVER_LEFT_OUT = (
    *("tests/cli/", "tests/jit/", "tests/test_files.py", "tests/serialization/test_models.py"),
    *("tests/training/progress/", "tests/training/test_checkpoints.py", "tests/training/test_interrupts.py"),
)


def _symlink(*arguments: object, **keywords: object) -> NoReturn:
    # pytest itself tries to make a link for each temporary folder, and ignores an error but not a skip.
    raise NotImplementedError(_NO_LINKS)


os.symlink = _symlink


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run a fixed sample of the tests")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_chosen(item: pytest.Item) -> bool:
        sampled = zlib.crc32(item.nodeid.encode()) % config.getoption("one_in") == 0
        return sampled or item.nodeid.startswith(_NEVER_LEFT_OUT)

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    try:
        return (yield)
    except RuntimeError as error:
        if str(error).startswith((_NO_LINKS, _NO_MPI)):
            pytest.skip(str(error).partition(".")[0])
        raise
