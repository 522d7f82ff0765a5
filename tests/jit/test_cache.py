"""The kernel cache is private to its user and bounded in size."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from cntk_bridge.jit import cache

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs file modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CNTK_BRIDGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def lookup(key, code=b"new"):
    return cache.cached(key, lambda: code)


@posix_only
def test_a_new_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        lookup("a", b"old")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "a.kernel")] == [0o700, 0o600]
    assert lookup("a") == b"old"


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_is_neither_read_nor_written(folder, mode):
    lookup("a", b"old")
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="other users can write"):
        assert [lookup("a"), lookup("b")] == [b"new", b"new"]
    assert [path.name for path in folder.iterdir()] == ["a.kernel"]


@posix_only
def test_another_users_folder_is_not_read(folder, monkeypatch):
    lookup("a", b"old")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert lookup("a") == b"new"


@posix_only
def test_a_file_that_others_can_write_is_replaced(folder):
    lookup("a", b"old")
    (folder / "a.kernel").chmod(0o666)
    assert [lookup("a"), lookup("a", b"newer")] == [b"new", b"new"]


def test_one_kernel_cannot_pass_for_another(folder):
    lookup("a", b"old")
    (folder / "a.kernel").rename(folder / "b.kernel")
    assert lookup("b") == b"new"


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    refusals = []

    def refuse(*arguments, **keywords):
        refusals.append(arguments)
        raise PermissionError

    lookup("a", b"old")
    # Modes would not stop root.
    monkeypatch.setattr("os.utime", refuse)
    monkeypatch.setattr("os.open", refuse)
    assert [lookup("a"), lookup("b"), lookup("b", b"newer")] == [b"old", b"new", b"newer"]
    assert len(refusals) == 3  # one attempt each, where `tempfile` on Windows would never stop


@pytest.mark.parametrize("home", [RuntimeError("no home"), "~/.cache"], ids=["error", "unexpanded"])
def test_an_account_without_a_home_has_no_cache(home, tmp_path, monkeypatch):
    monkeypatch.delenv("CNTK_BRIDGE_CACHE", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_dir", Mock(side_effect=[home] * 2))
    monkeypatch.chdir(tmp_path)
    assert [lookup("a"), lookup("a", b"newer")] == [b"new", b"newer"]
    assert not any(tmp_path.iterdir())


def test_the_least_recently_used_kernels_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 1 << 20)
    lookup("favourite", b"old")
    (folder / "notes.txt").write_text("not ours")
    for number in range(300):
        lookup(str(number), bytes(10_000))
        os.utime(folder / f"{number}.kernel", (number, number))
        assert sum(entry.stat().st_size for entry in os.scandir(folder)) <= cache.LIMIT
    assert {"notes.txt", "favourite.kernel", "299.kernel"} <= {path.name for path in folder.iterdir()}
    assert lookup("0") == b"new"


def test_a_hit_counts_as_use(folder):
    lookup("a"), lookup("b")
    for second, key in enumerate("ab"):
        os.utime(folder / f"{key}.kernel", (second, second))
    lookup("a")
    assert [path.stem for _, _, path in cache.entries(folder)] == ["b", "a"]


def test_writers_and_trimmers_may_race(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 1 << 16)
    keys = [str(number % 40) for number in range(800)]
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda key: lookup(key, key.encode() * 999), keys))
    assert found == [key.encode() * 999 for key in keys]
