"""The GloVe samples and Stanford's GloVe from a text file to scored vectors."""

import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from tools.bench.contenders import Contender, WorkerError, ours_in_csharp
from tools.bench.dividing import mpirun
from tools.bench.report import Report
from tools.bench.workers.stanford import counting_script
from tools.bench.workloads.glove import MIN_COUNT, WINDOW
from tools.workspace import ROOT

SAMPLE = ROOT / "samples" / "glove"

# The samples' defaults. Stanford's programs split at white space only, so the corpus should be clean words.
TRAINING = (
    "-input-file shuffled.bin -vocab-file vocabulary.txt -save-file vectors "
    "-vector-size 50 -x-max 10 -iter 15 -binary 0 -verbose 0"
)


def text_to_vectors(report: Report, corpus: Path, device: str, stanford: Path | None) -> None:
    options = [str(corpus.resolve()), "--output", "vectors.txt", "--device", device]
    contenders = [
        _in_python(options),
        replace(ours_in_csharp(SAMPLE), options=options),
        _stanford(corpus, stanford),
    ]
    columns = ["seconds", "peak MB", "WordSim-353", "SimLex-999", "analogies"]
    report.table(f"text-to-vectors: {corpus.name} with the samples' defaults, one run", columns)
    for contender in contenders:
        report.row(contender, _measure)


def glove_workers(report: Report, corpus: Path) -> None:
    """The whole program, counting and saving included, with each process bound to one core."""
    options = [str(corpus.resolve()), "--output", "vectors.txt", "--device", "cpu"]
    columns = ["seconds", "peak MB", "WordSim-353", "SimLex-999", "analogies", "speed-up"]
    report.table(f"glove-workers: {corpus.name} with the samples' defaults, one run", columns)
    launcher = mpirun()

    def measure(seconds: list[float], contender: Contender) -> list[str]:
        cells = _measure(contender)
        seconds.append(float(cells[0]))
        return [*cells, f"{seconds[0] / seconds[-1]:.2f}"]

    for program in _in_python(options), ours_in_csharp(SAMPLE):
        seconds: list[float] = []
        for ranks in 1, 2:
            contender = replace(
                program,
                name=f"{program.name}, {ranks} single-threaded",
                command=[str(launcher), "-n", str(ranks), "--bind-to", "core", *program.command],
                options=[*options, "--mpi"] if ranks > 1 else options,
                absent="" if launcher else "needs mpirun",
            )
            report.row(contender, partial(measure, seconds))


def _in_python(options: list[str]) -> Contender:
    return Contender("Ours, Python", [sys.executable, str(SAMPLE / "glove.py")], options)


def _stanford(corpus: Path, programs: Path | None) -> Contender:
    name = "Stanford GloVe, CPU"
    if programs is None or corpus.suffix == ".gz":
        return Contender(name, [], absent="needs --stanford and an uncompressed corpus")
    glove = f"{shlex.quote(str(programs.resolve()))}/glove {TRAINING} -threads {psutil.cpu_count()}"
    script = counting_script(programs, corpus, MIN_COUNT, WINDOW) + glove
    return Contender(name, ["sh", "-ec", script])


def _measure(contender: Contender) -> list[str]:
    command = [
        sys.executable,
        str(Path(__file__).with_name("peak.py")),
        *contender.command,
        *contender.options,
    ]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            command, cwd=folder, env=contender.environment, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise WorkerError(f"it exited with status {result.returncode}\n{result.stderr}")
        seconds, peak = map(float, result.stdout.split())
        return [f"{seconds:.1f}", f"{peak / 1e6:,.0f}", *_scores(Path(folder, "vectors.txt"))]


def _scores(path: Path) -> list[str]:
    from gensim.models import KeyedVectors  # slow to import, and only this measurement needs it
    from gensim.test.utils import datapath

    vectors = KeyedVectors.load_word2vec_format(path, no_header=True)
    pairs = [vectors.evaluate_word_pairs(datapath(name)) for name in ("wordsim353.tsv", "simlex999.txt")]
    analogies, _ = vectors.evaluate_word_analogies(datapath("questions-words.txt"))
    return [*(f"{spearman.statistic:.3f}" for _, spearman, _ in pairs), f"{analogies:.1%}"]
