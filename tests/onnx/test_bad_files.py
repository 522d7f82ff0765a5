import subprocess
import sys

import numpy as np
import onnx
import pytest

from cntk_bridge import CNTKLib
from tests.support.onnx_models import batched, load, random, written

SCALED = "(float[N,4] x) => (float[N,4] y) { y = Mul (x, w) }"


def refused(path, message):
    with pytest.raises((NotImplementedError, ValueError), match=f"^Cannot load '.*{path.name}': .*{message}"):
        load(path)


def edited(path, change):
    model = onnx.load(written(path, SCALED, w=random(4)))
    change(model.graph.initializer[0])
    path.write_bytes(model.SerializeToString())
    return path


def test_every_truncation(tmp_path):
    data = written(path := tmp_path / "cut.onnx", SCALED, w=random(4)).read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        refused(path, "cut short" if length else "empty")


def test_foreign_files(tmp_path):
    for data in (CNTKLib.Exp(batched(2)).Save(), b"<!DOCTYPE html>", b"PK\3\4" + bytes(100)):
        (path := tmp_path / "foreign.onnx").write_bytes(data)
        refused(path, "not in the ONNX format")


def test_damaged_bytes_give_a_model_or_an_error_that_names_the_file(tmp_path):
    text = """(float[N,2,4,4] x) => (float[N,3] y) {
        c = Conv <strides = [2,2], pads = [1,1,1,1]> (x, w)
        p = MaxPool <kernel_shape = [2,2]> (c)
        y = Reshape (p, shape)
    }"""
    data = written(path := tmp_path / "damaged.onnx", text, w=random(3, 2, 2, 2), shape=[0, -1]).read_bytes()
    generator, errors = np.random.RandomState(0), []
    for place in range(len(data)):
        path.write_bytes(data[:place] + generator.bytes(1) + data[place + 1 :])
        try:
            load(path)
        except (NotImplementedError, ValueError) as error:
            errors.append(str(error))
    assert errors
    assert [x for x in errors if not x.startswith(f"Cannot load '{path}'")] == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "[first] a = Det (x)\n y = com.x.Fancy (a)",
            r"not supported: Det \(node 'first'\), com.x.Fancy \(node 'y'\)",
        ),
        (
            "[n] y = MaxPool <kernel_shape = [2], dilations = [2]> (x)",
            r"MaxPool \(node 'n'\): dilations=\[2\]",
        ),
        ("y = Resize <axes = [2], antialias = 1> (x, , two)", "Resize .* antialias=1"),
        ("y, places = MaxPool <kernel_shape = [2]> (x)\n z = Neg (places)", "Neg .* MaxPool's indices"),
        ("s = ArgMax (x)\n y = Reshape (x, s)", "Reshape .* computed from the model's inputs"),
        ("s = Shape (x)\n t = Mul (s, s)\n y = Reshape (x, t)", "Reshape .* do not fill"),
        ("y = Add (x, three)", "Add .* do not broadcast"),
        ("y = Relu (y)", "not valid ONNX"),
        ("y = ConstantOfShape (huge)", r"constant of shape \[1099511627776\]"),
        ("y = Pad (x, huge_pads)", "more than 2147483647 elements"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(tmp_path, body, message):
    stored = {
        "two": np.float32([2]),
        "three": random(3),
        "huge": [2**40],
        "huge_pads": [0, 0, 0, 0, 0, 2**40],
    }
    refused(
        written(tmp_path / "bad.onnx", f"(float[N,2,4] x) => (float[N,2,4] y) {{ {body} }}", **stored),
        message,
    )


def test_absurd_sizes_and_other_types(tmp_path):
    path = tmp_path / "bad.onnx"
    refused(edited(path, lambda w: w.dims.append(2**40)), r"\bw\b")
    refused(written(path, SCALED.replace("N,4", "N,99999999999"), w=random(1)), "'x' has more than")
    refused(written(path, SCALED, w=np.complex64([1])), "'w' has the type COMPLEX64")


@pytest.mark.parametrize("location", ["../secret", "{secret}", "link", "linked/secret", "missing", "short"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    (secret := tmp_path / "secret").write_bytes(bytes(16))
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(secret)
    (folder / "linked").symlink_to(tmp_path)
    (folder / "short").write_bytes(bytes(3))

    def elsewhere(w):
        onnx.external_data_helper.set_external_data(w, location.format(secret=secret), length=16)
        w.ClearField("raw_data")

    refused(edited(folder / "bad.onnx", elsewhere), "its external data cannot be read")


def test_without_the_library_the_error_says_what_to_install():
    script = """
import sys
sys.modules["onnx"] = None
from cntk_bridge import *
Function.Load("model.onnx", None, ModelFormat.ONNX)
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.endswith("pip install 'cntk-bridge[onnx]'\n")
