import numpy as np
import pytest

from cntk_bridge import DeviceDescriptor, NDArrayView, Vocabulary, WordVectors

TABLE = np.array([[1, 0], [100, 100], [2, 0.25], [0, 0], [-1, 0]], np.float32)


@pytest.fixture
def words(corpus):
    return Vocabulary(corpus("a b c d é"), 1)


def test_neighbours_are_ranked_by_cosine(words):
    vectors = WordVectors(words, TABLE)
    assert vectors.Nearest("a") == ["c", "b", "d", "é"]
    assert vectors.Nearest("a", 1) == ["c"]
    with pytest.raises(ValueError, match="'z' is not in the vocabulary"):
        vectors.Nearest("z")


def test_the_sum_of_two_tables_is_saved_in_gloves_format(words, tmp_path):
    view = NDArrayView([2, 5], TABLE, DeviceDescriptor.CPUDevice)
    WordVectors(words, view, TABLE / 2).Save(tmp_path / "out.txt")
    lines = (tmp_path / "out.txt").read_bytes().decode().split("\n")
    assert lines[2:] == ["c 3.000000 0.375000", "d 0.000000 0.000000", "é -1.500000 0.000000", ""]


def test_unusable_tables_are_refused(words):
    with pytest.raises(ValueError, match=r"\[dimension, 5\], but one has \[5, 2\]"):
        WordVectors(words, TABLE.T)
    with pytest.raises(ValueError, match="same shape"):
        WordVectors(words, TABLE, TABLE[:, :1])
    with pytest.raises(ValueError, match="diverged"):
        WordVectors(words, np.full_like(TABLE, np.nan))


def test_a_failed_save_keeps_the_old_file(words, corpus, tmp_path, monkeypatch):
    def fill_the_disk(index):
        if index == 3:
            raise OSError(28, "No space left on device")
        return "word"

    path = corpus("precious", "out.txt")
    monkeypatch.setattr(words, "Word", fill_the_disk)
    with pytest.raises(OSError, match=r"No space left.*out\.txt"):
        WordVectors(words, TABLE).Save(path)
    assert path.read_text() == "precious"
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["corpus.txt", "out.txt"]


def test_saving_through_a_link_keeps_the_link_and_the_permissions(words, corpus, tmp_path):
    path, link = corpus("old", "out.txt"), tmp_path / "link"
    path.chmod(0o640)
    link.symlink_to(path)
    WordVectors(words, TABLE).Save(link)
    assert link.is_symlink()
    assert path.read_bytes().startswith(b"a 1.0")
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_output_is_checked_without_being_touched(corpus, tmp_path):
    text, old = corpus("text"), corpus("old", "old.txt")
    WordVectors.CheckOutput(old, text)
    WordVectors.CheckOutput(tmp_path / "new.txt", text)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "corpus.txt": "text",
        "old.txt": "old",
    }
    with pytest.raises(NotADirectoryError, match=r"new\.txt"):
        WordVectors.CheckOutput(old / "new.txt", text)
    with pytest.raises(OSError, match="Not a regular file"):
        WordVectors.CheckOutput(tmp_path, text)
    with pytest.raises(ValueError, match="it is the corpus"):
        WordVectors.CheckOutput(text, text)
