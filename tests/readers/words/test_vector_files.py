"""`WordVectors.Load`, on files as they are published and as people save them again."""

import gzip
import io
import zipfile

import numpy as np
import pytest

from cntk_bridge import CNTKLib, Constant, DataType, DeviceDescriptor, Value, Variable, WordVectors
from cntk_bridge.readers.words import vector_files

CPU = DeviceDescriptor.CPUDevice
# Stanford's files have words with spaces, no-break spaces and the control character U+0085.
WORDS = ["the", "1990", ". . .", "at\xa0name@domain.com", "\x85", "route 66", "数", "#", "nan", '"', "3.5"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32) * [1, 1e-6, 1e6, 0.1]
TABLE = TABLE.astype(np.float32)
TEXT = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, TABLE, strict=True))


def zipped(**entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def words_and_table(contents, *arguments, **keywords):
        (tmp_path / "vectors").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        vectors = WordVectors.Load(tmp_path / "vectors", *arguments, **keywords)
        words = [vectors.Vocabulary.Word(index) for index in range(vectors.Vocabulary.Count)]
        return words, np.asarray(vectors.Table(CPU)).tolist()

    return words_and_table


FORMS = {
    "glove": TEXT,
    "word2vec": f"{len(WORDS)} 4\n" + TEXT.replace("\n", " \n"),
    "windows": "\ufeff" + f"{len(WORDS)} 4\n{TEXT}".replace("\n", "\r\n"),
    "carriage returns": TEXT.replace("\n", "\r"),
    "blank lines": "\n \n" + TEXT.replace("\n", "\n\n").rstrip("\n"),
    "tabs": "".join("\t".join(line.rsplit(" ", 4)) + "\n" for line in TEXT.split("\n")),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "zip": zipped(**{"folder/": "", "folder/v.txt": TEXT, "__MACOSX/folder/._v.txt": "x"}),
    "gzip in zip": zipped(inner=gzip.compress(TEXT.encode())),
}


@pytest.mark.parametrize("block", [7, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits(load, monkeypatch, form, block):
    monkeypatch.setattr(vector_files, "BLOCK_BYTES", block)
    assert load(FORMS[form]) == (WORDS, TABLE.tolist())


@pytest.mark.parametrize("first", WORDS)
def test_any_word_may_come_first(load, first):
    assert load(f"{first} 1 2\nb 3 4\nc 5 6") == ([first, "b", "c"], [[1, 2], [3, 4], [5, 6]])


def test_a_word_may_be_a_space_or_cut_off_in_a_letter(load):
    cut = ("я" * 50).encode()[:-1]
    assert load(b"a 1 2\n  3 4\n" + cut + b" 5 6")[0] == ["a", " ", "я" * 49]


def test_random_numbers_are_read_as_numpy_reads_them(load):
    random = np.random.default_rng(1)
    numbers = random.normal(size=(3000, 30)) * 10.0 ** random.integers(-12, 12, (3000, 30))
    styles = random.choice(["%.5g", "%.6f", "%.18e", "%+.0f", "%r"], numbers.shape)
    fields = [
        [str(s) % float(x) for s, x in zip(*row, strict=True)] for row in zip(styles, numbers, strict=True)
    ]
    _, table = load("".join(f"w{i} {' '.join(row)}\n" for i, row in enumerate(fields)))
    assert table == np.array(fields, np.float64).astype(np.float32).tolist()


def test_what_gensim_saves(load, tmp_path):
    theirs = pytest.importorskip("gensim.models").KeyedVectors(4)
    theirs.add_vectors(WORDS, TABLE)
    theirs.save_word2vec_format(str(tmp_path / "text"))
    assert load((tmp_path / "text").read_bytes()) == (WORDS, TABLE.tolist())
    theirs.save_word2vec_format(str(tmp_path / "binary"), binary=True)
    with pytest.raises(ValueError, match="binary format"):
        load((tmp_path / "binary").read_bytes())


def test_a_repeated_word_keeps_its_first_vector(load):
    assert load("b 1 2\na 3 4\nb 5 6\nc 7 8\na 9 9") == (["b", "a", "c"], [[1, 2], [3, 4], [7, 8]])


def test_reading_stops_at_the_limit(load):
    assert load(f"99 4\n{TEXT}broken", maxWords=3) == (WORDS[:3], TABLE[:3].tolist())


def test_one_file_of_a_zip_is_chosen_by_name(load):
    archive = zipped(**{"6B/50d.txt": "a 1 2", "6B/100d.txt": "a 3 4"})
    assert load(archive, "100d.txt") == load(archive, "6B/100d.txt") == (["a"], [[3, 4]])
    for entry in ("", "300d.txt"):
        with pytest.raises(ValueError, match=r"which are '6B/50d\.txt', '6B/100d\.txt'"):
            load(archive, entry)
    with pytest.raises(ValueError, match="not a zip file"):
        load(TEXT, "50d.txt")


MISTAKES = {
    "it has no vectors.": "",
    "a word and then numbers": "just some\nprose here",
    "line 12 has 2 numbers, and the vectors have 4": TEXT + "cut 0.1 0.2",
    "line 1 has 1 numbers": "cut 0.1\n" + TEXT,
    "line 13 has more than the 4 numbers": TEXT + "\r\nlong 0.1 0.2 0.3 0.4 0.5",
    "line 12 has 'nan' in place of a finite number": TEXT + "a 1 nan 3 4",
    "line 12 has '1e39'": TEXT + "a 1 1e39 3 4",
    "line 12 has '1,5'": TEXT + "a 1,5 2 3 4",
    "line 12 has '1-2'": TEXT + "a 1-2 3 4 5",
    "line 2 is not UTF-8": "a 1 2\ncafé 3 4".encode("latin-1"),
    "announces 12 words, but 11 follow": f"12 4\n{TEXT}",
    "announces 10 words, but 11 follow": f"10 4\n{TEXT}",
    "which no line can hold": f"11 99999999999\n{TEXT}",
    "damaged or incomplete: Compressed": FORMS["gzip"][:-20],
    "damaged or incomplete: File is not": FORMS["zip"][:-30],
}


@pytest.mark.parametrize("block", [7, 1 << 20])
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_line(load, monkeypatch, message, block):
    monkeypatch.setattr(vector_files, "BLOCK_BYTES", block)
    with pytest.raises(ValueError, match=r"Cannot load '.*vectors': ") as raised:
        load(MISTAKES[message])
    assert message in str(raised.value)


def test_the_table_is_an_embedding(tmp_path, device):
    (tmp_path / "vectors").write_text("a 1 2\nb 3 4\nc 5 6")
    vectors = WordVectors.Load(tmp_path / "vectors")

    def embed(table, ids):
        word = Variable.InputVariable([table.Shape[1]], DataType.Float, isSparse=True)
        embedding = CNTKLib.Times(Constant(table), word)
        outputs = {embedding.Output: None}
        embedding.Evaluate({word: Value.CreateSequence(table.Shape[1], ids, device)}, outputs, device)
        return list(outputs[embedding.Output].GetDenseData(embedding.Output)[0])

    vectors.Table(device).SetValue(0.0)  # a copy
    assert vectors.Dimension == 2
    assert embed(vectors.Table(device), [vectors.Vocabulary.IndexOf(x) for x in "cab"]) == [5, 6, 1, 2, 3, 4]
    assert embed(vectors.TableFor(["<pad>", "c"], device), [1, 0]) == [5, 6, 0, 0]
    with pytest.raises(TypeError, match="must be a list"):
        vectors.TableFor("abc", device)
