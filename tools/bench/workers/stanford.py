"""Stanford GloVe's programs that count words and pairs and shuffle them. The option is their folder."""

import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np

from tools.bench.workers.job import description_in, finished, serve

RECORD = np.dtype([("row", np.int32), ("column", np.int32), ("count", np.float64)])


def counting_script(programs: Path, corpus: Path, min_count: int, window: int) -> str:
    """Shell commands that leave vocabulary.txt and shuffled.bin in the working directory."""
    folder, text = (shlex.quote(str(path.resolve())) for path in (programs, corpus))
    return f"""
{folder}/vocab_count -min-count {min_count} -verbose 0 < {text} > vocabulary.txt
{folder}/cooccur -vocab-file vocabulary.txt -window-size {window} -memory 2 -verbose 0 < {text} > pairs.bin
{folder}/shuffle -memory 2 -verbose 0 < pairs.bin > shuffled.bin
"""


def main(folder: str, device_name: str, programs: str) -> None:
    job = description_in(folder)
    script = counting_script(Path(programs), Path(job["path"]), job["min_count"], job["window"])

    def step(_: None) -> None:
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True)

    @cache
    def result(_: None) -> float:
        """As in reading.py. Their words are numbered from 1."""
        pairs = np.fromfile(Path(folder, "shuffled.bin"), RECORD)
        return float(np.sum(pairs["count"] * (pairs["row"] - 1) * (pairs["column"] - 1)))

    serve([None], step, finished, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
