"""Loading word vectors, beside gensim. `python -m tools.bench.vector_files` runs this alone."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools.bench.contenders import Contender, WorkerError, ours_in_csharp
from tools.bench.report import Report
from tools.workspace import ROOT

SIZES = (2_000, 100_000)
DIMENSION = 100
# Each contender loads the file that VECTORS names twice, and prints the second time and the number of words.
_TIMED = """
import os, time
{imports}
for _ in range(2):
    start = time.perf_counter()
    words = {load}
print(time.perf_counter() - start, words)
"""


def _in_python(name: str, imports: str, load: str) -> Contender:
    return Contender(name, [sys.executable, "-c", _TIMED.format(imports=imports, load=load)])


def _write(folder: Path, words: int) -> list[Path]:
    """With five significant digits, as Stanford's files have."""
    line = "w%d" + " %.5g" * DIMENSION + "\n"
    table = np.random.default_rng(0).normal(0, 0.4, (words, DIMENSION))
    text = "".join(line % (index, *row) for index, row in enumerate(table.tolist())).encode()
    plain, packed = folder / f"{words}.txt", folder / f"{words}.txt.gz"
    plain.write_bytes(text)
    packed.write_bytes(gzip.compress(text, 1))
    return [plain, packed]


def vector_files(report: Report) -> None:
    csharp = ours_in_csharp(ROOT / "dotnet" / "Checks")
    contenders = [
        _in_python(
            "Ours, Python",
            "from cntk_bridge import WordVectors",
            "WordVectors.Load(os.environ['VECTORS']).Vocabulary.Count",
        ),
        Contender(csharp.name, [*csharp.command, "TimeLoadingVectors"], settings=csharp.settings),
        _in_python(
            "gensim",
            "from gensim.models import KeyedVectors",
            "len(KeyedVectors.load_word2vec_format(os.environ['VECTORS'], no_header=True))",
        ),
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = {path: words for words in SIZES for path in _write(Path(folder), words)}

        def seconds(contender: Contender, path: Path) -> str:
            environment = contender.environment | {"VECTORS": str(path)}
            result = subprocess.run(contender.command, env=environment, capture_output=True, text=True)
            if result.stdout.split()[1:] != [str(files[path])]:
                raise WorkerError(f"it did not load every word\n{result.stderr}")
            return f"{float(result.stdout.split()[0]):.3f}"

        columns = [
            f"{words:,} words{', gzip' if path.suffix == '.gz' else ''}" for path, words in files.items()
        ]
        report.table(f"vector-files: seconds to load vectors of {DIMENSION} numbers", columns)
        for contender in contenders:
            report.row(contender, lambda each: [seconds(each, path) for path in files])


if __name__ == "__main__":
    vector_files(Report())
