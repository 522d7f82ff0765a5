"""The samples other than GloVe, run in both languages as a user runs them, on tiny data."""

import gzip
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cntk_bridge import DeviceDescriptor, Function
from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

SAMPLES = ROOT / "samples"
NUMBER = r"\d+\.\d+"


@pytest.fixture(scope="module")
def sdk():
    sdk = Sdk.prepare(Path(sys.executable))
    options = ["--configuration", "Release", "--disable-build-servers", "--verbosity", "quiet"]
    sdk.run(sdk.dotnet, "build", SAMPLES / "Samples.slnx", *options)
    return sdk


@pytest.fixture
def run_both(sdk, tmp_path):
    """Runs a sample's two programs, in the folders Python and C#."""

    def run_both(sample, *arguments):
        (project,) = (SAMPLES / sample).glob("*.csproj")
        (assembly,) = project.parent.glob(f"bin/Release/*/{project.stem}.dll")
        commands = {
            "Python": [sys.executable, SAMPLES / sample / f"{sample}.py"],
            "C#": [sdk.dotnet, assembly],
        }
        environment = sdk.environment | {"CNTK_BRIDGE_DEVICE": "cpu", "PYTHONUTF8": "1"}

        def run(language):
            (folder := tmp_path / language).mkdir(exist_ok=True)
            command = [*commands[language], *arguments]
            return subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=300
            )

        with ThreadPoolExecutor() as pool:
            return list(pool.map(run, commands))

    return run_both


def agreed_output(processes):
    assert [process.returncode for process in processes] == [0, 0], [each.stderr for each in processes]
    python, csharp = (process.stdout for process in processes)
    assert re.sub(NUMBER, "", python) == re.sub(NUMBER, "", csharp)
    assert numbers(csharp) == pytest.approx(numbers(python), rel=1e-3, abs=2e-4)
    return python


def numbers(text):
    return [float(number) for number in re.findall(NUMBER, text)]


def assert_refused(processes, message):
    for process in processes:
        assert process.returncode == 1
        assert len(process.stderr.splitlines()) == 1, process.stderr
        assert message in process.stderr


def test_logistic_regression_finds_the_line(run_both):
    assert numbers(agreed_output(run_both("logistic_regression")))[-1] > 98


def idx(array):
    return struct.pack(f">{1 + array.ndim}i", 0x800 + array.ndim, *array.shape) + array.astype("u1").tobytes()


@pytest.fixture
def images(tmp_path):
    """Noisy pictures 12 wide and 8 high, whose class is where a bright bar is. The test part is gzipped."""
    random = np.random.default_rng(0)
    for part, count, suffix, pack in (("train", 640, "", bytes), ("t10k", 530, ".gz", gzip.compress)):
        labels, pixels = random.integers(3, size=count), random.integers(128, size=(count, 8, 12))
        pixels[np.arange(count), :, 4 * labels + 1] = 255
        (tmp_path / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(pixels)))
        (tmp_path / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))
    return tmp_path


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_images_are_classified_by_the_saved_model(run_both, images, kind):
    output = agreed_output(run_both("mnist", kind, images, "4"))
    assert output.count("Epoch") == 4
    assert numbers(output)[-1] > 98
    model = Function.Load(images / "C#" / f"{kind}.model", DeviceDescriptor.CPUDevice)
    assert (model.Arguments[0].Shape, model.Output.Shape) == ((12, 8, 1), (3,))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-labels-idx1-ubyte", None, "train-labels-idx1-ubyte, with or without .gz"),
        ("train-images-idx3-ubyte", b"<html>Not found</html>", "is not an IDX file"),
        ("train-images-idx3-ubyte", idx(np.ones((2, 3, 4)))[:-1], "declares 2 x 3 x 4 bytes but has 23"),
        ("train-labels-idx1-ubyte", idx(np.ones(5)), "640 train images but 5 labels"),
        ("t10k-labels-idx1-ubyte.gz", b"plain text, whatever its name", "is not a whole gzip file"),
    ],
    ids=["missing", "foreign", "cut short", "too few labels", "not gzip"],
)
def test_a_bad_idx_file_gets_a_message(run_both, images, name, content, message):
    (images / name).unlink()
    if content:
        (images / name).write_bytes(content)
    assert_refused(run_both("mnist", "mlp", images), message)


def test_generated_sequences_are_classified(run_both):
    output = agreed_output(run_both("sequence_classifier"))
    assert "the data is generated" in output
    assert numbers(output)[-1] > 98


def test_dense_sequences_from_a_file_are_classified(run_both, tmp_path):
    random = np.random.default_rng(0)
    for name in ("training", "test"):
        with (tmp_path / name).open("w") as file:
            for number in range(100):  # the class is whether the values rise or fall
                values = np.sort(random.normal(size=random.integers(4, 9)))[:: (1, -1)[number % 2]]
                print(f"{number} |x {values[0]:f} |y {number % 2} {1 - number % 2}", file=file)
                file.writelines(f"{number} |x {value:f}\n" for value in values[1:])
    output = agreed_output(run_both("sequence_classifier", "../training", "../test", "dense", "1", "2"))
    assert output.endswith("of 100 sequences\n")
    assert numbers(output)[-1] > 95


def test_the_language_model_continues_a_text_that_needs_memory(run_both, tmp_path):
    phrase = "the café 😀 then the thé, "
    (tmp_path / "text.gz").write_bytes(gzip.compress((phrase * 300).encode()))
    report, written = agreed_output(run_both("language_model", "../text.gz", "80")).split("\n\n")
    assert report.startswith(f"{len(phrase) * 300} characters of {len(set(phrase))} kinds")
    assert numbers(report)[-1] < 0.05
    assert written.startswith(phrase * 6)


def test_the_language_model_finds_its_default_corpus(sdk):
    folder = SAMPLES / "language_model"
    question = "import language_model; print(language_model.SPEECHES)"
    python = subprocess.check_output([sys.executable, "-c", question], cwd=folder, text=True).strip()
    (csharp,) = folder.glob("bin/Release/*/state-of-the-union.txt.gz")
    assert Path(python).read_bytes() == csharp.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["mnist", "forest"], b"", "usage: mnist"),
        (["sequence_classifier", "../file"], b"", "usage: sequence_classifier"),
        (["sequence_classifier", "absent.ctf", "../file", "dense", "1", "2"], b"", "absent.ctf"),
        (["sequence_classifier", "../file", "../file", "sparse", "3", "2"], b"0 |x 7:1 |y 0 1\n", "line 1"),
        (["language_model", "absent.txt"], b"", "absent.txt"),
        (["language_model", "../file"], b"short", "needs more than 50 characters"),
        (["language_model", "../file"], b"caf\xe9 " * 50, "is not UTF-8 text"),
    ],
    ids=["model", "arguments", "missing CTF", "bad CTF", "missing text", "short text", "not UTF-8"],
)
def test_a_mistake_gets_a_message(run_both, tmp_path, arguments, content, message):
    (tmp_path / "file").write_bytes(content)
    assert_refused(run_both(*arguments), message)
