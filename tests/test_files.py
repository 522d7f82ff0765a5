"""Replacing a file, and naming one in a message."""

import os
from pathlib import Path

import pytest

from cntk_bridge import files


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_a_save_waits_for_a_reader_to_close_the_file(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with path.open("rb") as indexer:
        monkeypatch.setattr("time.sleep", lambda _: None)
        with pytest.raises(PermissionError, match="model"):
            files.write(path, [b"new"])
        assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
        monkeypatch.setattr("time.sleep", lambda _: indexer.close())
        files.write(path, [b"new"])
    assert path.read_bytes() == b"new"


def test_a_message_spells_a_path_as_it_was_given(tmp_path):
    path = os.fspath(tmp_path) + os.sep + r"absent\model"
    with pytest.raises(FileNotFoundError) as raised:
        Path(path).read_bytes()
    assert files.error_text(raised.value).endswith(f": '{path}'")
