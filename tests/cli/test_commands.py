import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from cntk_bridge import CNTKLib as C
from cntk_bridge import Function
from cntk_bridge.cli.main import main
from tests.support.onnx_models import CPU, assert_close, batched, evaluated, random, run, sequence, weights

ODD = 'a"b\n\x1b[2J\\N<i>&lt;\u202e'
ODD_AS_SHOWN = 'a"b\\n\\x1b[2J\\N<i>&lt;\\u202e'


@pytest.fixture
def command(capsys):
    def call(*arguments):
        return main([*map(str, arguments)]), *capsys.readouterr()

    return call


def saved(function, path):
    function.Save(path)
    return path


@pytest.fixture
def model(tmp_path):
    shared, x = weights(40, 40, name="w"), sequence(40, name="features")
    hidden = C.LeakyReLU(C.Plus(C.Times(shared, x), weights(40)), 0.1, "hidden")
    return saved(C.Times(shared, hidden, "scores"), tmp_path / "net.model")


def test_inspect(command, model):
    assert command("inspect", model) == (
        0,
        """\
Input     Shape  Dynamic axes     Type
features  [40]   sequence, batch  Float

Output  Shape  Dynamic axes     Type
scores  [40]   sequence, batch  Float

Layer      Name    Shape  Parameters
Times              [40]        1,600
Plus               [40]           40
LeakyReLU  hidden  [40]
Times      scores  [40]

Parameters: 1,640 in 2 tensors
Constants: 2
""",
        "",
    )


def test_convert_there_and_back(command, model, tmp_path):
    there, back, x = tmp_path / "net.ONNX", tmp_path / "back.dnn", random(3, 40)
    assert command("convert", model, there) == command("convert", there, back) == (0, "", "")
    for function in (Function.Load(model, CPU), Function.Load(back, CPU)):
        assert_close(evaluated(function, {function.Arguments[0]: x}), run(there, [x]))
    assert "Parameters: 1,640 in 2 tensors" in command("inspect", there)[1]


def test_names_stay_text_on_the_terminal(command, tmp_path):
    status, out, _ = command("inspect", saved(C.Exp(batched(2, name=ODD), ODD), tmp_path / "odd.model"))
    assert (status, out.count(ODD_AS_SHOWN)) == (0, 3)
    assert out.replace("\n", "").isprintable()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_a_drawing(command, tmp_path):
    path = saved(
        C.Exp(C.Plus(batched(2, name=ODD), weights(2, name="<b>x</b>")), "end\\"), tmp_path / "odd.model"
    )
    assert command("inspect", path, "--draw", tmp_path / "odd.svg")[0] == 0
    texts = [x.text for x in ElementTree.parse(tmp_path / "odd.svg").findall(".//{*}text")]
    assert {ODD_AS_SHOWN, "<b>x</b>", "end\\", "Plus", "Exp"} <= set(texts)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
def test_dot_is_run_only_from_a_private_folder(command, model, tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir(0o755)
    (folder / "dot").write_text('#!/bin/sh\necho "$1"\n')
    (folder / "dot").chmod(0o755)
    monkeypatch.chdir(folder)
    drawing = tmp_path / "net.svg"
    for path, mode, status in (".", 0o755, 1), (folder, 0o777, 1), (folder, 0o755, 0):
        monkeypatch.setenv("PATH", str(path))
        folder.chmod(mode)
        assert command("inspect", model, "--draw", drawing)[0] == status
    assert drawing.read_text() == "-Tsvg\n"


def test_without_graphviz_only_dot_files_are_drawn(command, model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert command("inspect", model, "--draw", tmp_path / "net.dot")[0] == 0
    assert (tmp_path / "net.dot").read_text().count(" -> ") == 10
    status, _, error = command("inspect", model, "--draw", tmp_path / "net.png")
    assert (status, "needs Graphviz" in error, (tmp_path / "net.png").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.model", "No such file"),
        ("folder", "Permission denied" if sys.platform == "win32" else "Is a directory"),
        ("text.model", "not in the CNTKv2 format"),
        ("text.onnx", "not in the ONNX format"),
        ("assign.model", r"Assign 'a\nb'"),
    ],
)
def test_a_failure_is_one_line_and_keeps_the_old_output(command, tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    saved(C.Assign(weights(2), weights(2), "a\nb"), tmp_path / "assign.model")
    for file in ("text.model", "text.onnx", "old.onnx"):
        (tmp_path / file).write_text("some text")
    status, out, error = command("convert", tmp_path / name, tmp_path / "old.onnx")
    assert (status, out, error.count("\n"), (tmp_path / "old.onnx").read_text()) == (1, "", 1, "some text")
    assert error.startswith("cntk-bridge: ")
    assert cause in error


def test_a_drawing_needs_a_known_suffix(command, model, capsys):
    with pytest.raises(SystemExit, match="2"):
        command("inspect", model, "--draw", model)
    assert "must end in one of .dot" in capsys.readouterr().err


def test_a_reader_that_stops_early_is_no_error(model):
    script = "import sys; from cntk_bridge.cli.main import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, "inspect", model], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
