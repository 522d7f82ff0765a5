import pytest


@pytest.fixture
def corpus(tmp_path):
    """Write text or bytes to a file and give its path."""

    def write(contents, name="corpus.txt"):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write
