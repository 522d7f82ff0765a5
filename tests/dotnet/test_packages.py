"""Each package does the main job alone, describes itself, and installs as the documentation says."""

import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes

import pytest

from cntk_bridge.version import __version__
from tests.dotnet.machines import EXE
from tools.workspace import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("samples/**/*.md")]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"][
    "optional-dependencies"
]


def documented(pattern):
    """The commands that start so, in code blocks and code spans."""
    pages = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    return sorted({line.strip() for line in re.findall(rf"(?m)(?:^ *|`)({pattern}[^`#\n]*)", pages)})


def write_corpus(folder):
    (folder / "corpus.txt").write_text("the cat sat on the mat and the dog sat on the rug " * 50)


def words_in(path):
    return {line.split()[0] for line in path.read_text(encoding="utf-8").splitlines()}


def test_the_nuget_packages_describe_themselves(feed):
    for name in ("CntkBridge", "CntkBridge.Templates"):
        with zipfile.ZipFile(feed / f"{name}.{__version__}.nupkg") as package:
            assert package.read("README.md").split()[:2] == [b"#", name.encode()]
            metadata = package.read(f"{name}.nuspec").decode()
            assert all(f"<{field}>" in metadata for field in ("readme", "tags", "authors", "description"))
            if name == "CntkBridge":
                assert b'<param name="leftOperand">' in package.read("lib/netstandard2.0/CntkBridge.xml")


def test_the_wheel_describes_itself_with_an_example_that_runs(feed):
    (wheel,) = feed.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(archive.read(f"cntk_bridge-{__version__}.dist-info/METADATA"))
    assert all(metadata[field] for field in ("Summary", "Keywords", "Classifier", "Requires-Python"))
    example = {}
    exec(re.search(r"(?s)```python\n(.*?)```", metadata.get_payload())[1], example)
    assert example["outputs"][example["z"].Output].Shape[0] == 2


def test_the_wheel_alone_trains_glove_and_passes_its_doctor(with_pip):
    machine = with_pip[0]
    command = machine.environments[0] / ("Scripts" if EXE else "bin") / f"cntk-bridge{EXE}"
    write_corpus(machine.folder)
    machine.run(command, "glove", "corpus.txt", "--output", "vectors.txt", "--dim", "8")
    assert {"cat", "dog", "rug"} <= words_in(machine.folder / "vectors.txt")
    assert "CPU: a training step works" in machine.run(command, "doctor")[0]


@pytest.fixture(scope="module")
def run_line(builder, tmp_path_factory):
    """Runs a documented line of the SDK, for a user whose templates are not ours to change."""
    home = {"DOTNET_CLI_HOME": str(tmp_path_factory.mktemp("home"))}

    def run(folder, line, **settings):
        (folder / "nuget.config").write_text(
            "<configuration><packageSources><clear /></packageSources></configuration>"
        )
        arguments = [word.replace("CHECKOUT/dist", str(builder.feed)) for word in shlex.split(line)[1:]]
        builder.run(folder, *arguments, **home, **settings)

    return run


def test_the_template_trains_glove_as_documented(run_line, with_pip, tmp_path):
    page = (ROOT / "docs" / "guide" / "glove.md").read_text(encoding="utf-8")
    *set_up, last = re.search(r"(?s)```sh\n(dotnet new install .*?)```", page)[1].splitlines()
    write_corpus(tmp_path)
    for line in set_up:
        run_line(tmp_path, line)
    run_line(tmp_path, last, **with_pip[0].settings, CNTK_BRIDGE_PYTHON="")
    assert {"cat", "dog", "rug"} <= words_in(tmp_path / "vectors.txt")
    corpus = "state-of-the-union.txt.gz"
    (copy,) = tmp_path.glob(f"*/bin/*/*/{corpus}")
    assert copy.read_bytes() == (ROOT / "samples" / "glove" / corpus).read_bytes()


@pytest.mark.parametrize("line", documented(r"dotnet add .*package Cntk"))
def test_a_documented_line_adds_the_package(run_line, line, tmp_path):
    folder = tmp_path / re.match(r"dotnet add (\w*?) ?package", line)[1]
    folder.mkdir(exist_ok=True)
    project = '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net10.0</TargetFramework>'
    (folder / "App.csproj").write_text(f"{project}</PropertyGroup></Project>")
    run_line(tmp_path, line)
    assert f'Include="CntkBridge" Version="{__version__}"' in (folder / "App.csproj").read_text()


def test_the_documented_lines_install_the_wheel(feed, tmp_path):
    """With the pip that came with this Python. The dependencies are left out, as CUDA's take gigabytes."""
    requirements = [shlex.split(line)[2] for line in documented("pip install ")]
    ours = [text for text in requirements if re.match(r"\.|cntk|CHECKOUT", text)]
    # The name alone would fetch someone else's package from the index.
    assert [text for text in ours if re.fullmatch(r"cntk.bridge[^@]*", text)] == []
    assert {name for text in ours for name in re.findall(r"(?<=[\[,])\w+", text)} <= EXTRAS.keys()
    # Lines that differ only in their extras are run once.
    forms = {re.sub(r"\[.*\]", "", text): text for text in sorted(ours, key=len)}
    assert len(forms) >= 3
    for number, text in enumerate(forms.values()):
        if "git+" in text and not (ROOT / ".git").exists():
            continue
        for placeholder, path in ("CHECKOUT/dist", feed), ("CHECKOUT", ROOT), ("/path/to/checkout", ROOT):
            text = text.replace(placeholder, str(path))
        options = ["--quiet", "--no-deps", "--no-compile", "--target", tmp_path / str(number)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, text], cwd=ROOT, check=True)
        assert (tmp_path / str(number) / "cntk_bridge" / "cli" / "main.py").exists()
