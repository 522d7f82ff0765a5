import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    CNTKDictionary,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    ParameterCloningMethod,
    Variable,
)
from cntk_bridge.cli.main import main
from tests.support.graphs import by_name, outputs_of
from tests.support.legacy_files import (
    Network,
    acoustic_model,
    batch,
    behaviour,
    image_classifier,
    pack,
    text,
)
from tests.support.networks import Training
from tests.support.scenarios import evaluate_all, parameter

CPU = DeviceDescriptor.CPUDevice


@pytest.fixture
def saved_by_cntk(request, tmp_path):
    """For use in a scenario that only CNTK runs: the paths of a graph's files in both formats."""

    def saved(name):
        command, path = shlex.split(request.config.getoption("--record-with")), tmp_path / "model"
        subprocess.run([*command, Path(__file__).with_name("saved_by_cntk.py"), path, name], check=True)
        return path, tmp_path / "model.v2"

    return saved


def uids(model):
    return [x.Uid for x in (*model.Inputs, *model.Outputs)]


def results(api, model, device):
    outputs = evaluate_all(model, batch(api, model, device), device)
    return {x.Uid: np.concatenate(found) for x, found in zip(model.Outputs, outputs, strict=True)}


@pytest.mark.parametrize("name", ["elementwise", "shaping", "images", "sequences"])
def test_graphs_that_cntk_saved(from_cntk, saved_by_cntk, name, device):
    def scenario(api, device):
        path, _ = saved_by_cntk(name)
        model = api.Function.Load(str(path), device)
        return path.read_bytes(), uids(model), [x.Shape for x in model.Outputs], behaviour(api, model, device)

    data, names, shapes, (outputs, losses, values) = from_cntk(scenario)
    model = Function.Load(data, device)
    assert (uids(model), [list(x.Shape) for x in model.Outputs]) == (names, shapes)
    found = behaviour(cntk_bridge, model, device)
    for ours, theirs in zip([*found[0], *found[1:]], [*outputs, losses, values], strict=True):
        np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-4, atol=1e-5)


def test_what_cntk_loses_is_kept_and_restored_by_uid(from_cntk, saved_by_cntk, tmp_path):
    files = from_cntk(lambda api, device: [x.read_bytes() for x in saved_by_cntk("beyond")])
    legacy, original = (Function.Load(x, CPU) for x in files)
    expected = results(cntk_bridge, original, CPU)
    found = results(cntk_bridge, legacy, CPU)
    assert len(found) == 10
    for output in found.values():
        assert any(x.shape == output.shape and np.allclose(x, output) for x in expected.values())
    for weights in original.Parameters():
        weights.Value().SetValue(0.0)
    (tmp_path / "old").write_bytes(files[0])
    original.Restore(tmp_path / "old")
    np.testing.assert_equal(results(cntk_bridge, original, CPU), expected)


def test_inverse_deviations_become_variances():
    inverse, variance = (
        by_name(Function.Load(image_classifier(x).file()).Constants())["bn.v"] for x in (12, 13)
    )
    np.testing.assert_allclose(inverse.Value(), 1 / np.array(variance.Value()) ** 2 + 1e-3, rtol=1e-6)


def test_a_seed_of_version_16_from_windows():
    for code in "IQ":
        net = Network(16)
        net.dropout("z", net.dropout("a", net.input("x", 2), code), code)
        settings = [x.Attributes() for x in map(Function.Load(net.file()).FindByName, "az")]
        assert [(x["rngSeed"], x["rngOffset"]) for x in settings] == [(7, 9)] * 2


def test_an_image_shape_of_the_first_revision(same_as_cntk, tmp_path):
    def scenario(api, device):
        net = Network(1)
        net.add("Tanh", "y", net.input("x", 24, layout=pack("QQQ", 4, 3, 2)))
        net.add("Plus", "z", net.parameter("b", 1, 1), net.input("stale", 5, layout=pack("QQQ", 4, 3, 2)))
        (tmp_path / "model").write_bytes(net.file())
        return [x.Shape for x in api.Function.Load(str(tmp_path / "model"), device).Arguments]

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("layout", "places", "starts", "values"),
    [(6, [1, 0, 1], [0, 1, 1, 3], [1, 2, 3]), (7, [2, 0, 2], [0, 1, 3], [2, 1, 3])],
    ids=["columns", "rows"],
)
def test_a_sparse_matrix_from_a_gpu(layout, places, starts, values):
    head = b"s" + text("BMAT") + pack("Q", 4) + text("nnmatrix") + pack("iQQQ", layout, 3, 3, 2)
    body = pack(f"3f3Q{len(starts)}Q", *values, *places, *starts) + text("EMAT")
    net = Network(18)
    net.times("z", net.parameter("W", 2, 3, matrix=head + body), net.input("x", 3))
    (weights,) = Function.Load(net.file()).Parameters()
    assert np.ravel(weights.Value()).tolist() == [0, 1, 0, 0, 2, 3]


@pytest.mark.parametrize(("version", "cell"), [(13, "GRU"), (14, "gru")])
def test_a_recurrent_stack(version, cell, device):
    net = Network(version)
    operands = [net.input("x", 3), net.parameter("W", 2, 21)]
    data = pack("QQQ", 0, 1, 2) + text(cell) + net.since(14, pack("i", -1))
    net.add("RNN", "h", *(operands if version < 14 else operands[::-1]), data=data)
    model = Function.Load(net.file(), device)
    built = CNTKLib.OptimizedRNNStack(*model.Arguments, *model.Parameters(), 2, 1, False, "gru")
    np.testing.assert_array_equal(*(outputs_of(cntk_bridge, x, device) for x in (model, built)))


def test_weights_with_a_second_use_keep_their_shape(device):
    net = Network(18)
    weights = net.parameter("W", 3, 18)
    net.convolution("conv", weights, net.input("x", 4, 4, 2), 3, flat=True)
    alone = outputs_of(cntk_bridge, Function.Load(net.file(), device), device)
    net.times("product", weights, net.input("y", 18))
    model = Function.Load(net.file(), device)
    assert [x.Shape for x in model.Parameters()] == [(3, 18)]
    np.testing.assert_allclose(outputs_of(cntk_bridge, model, device)[0], alone[0], rtol=1e-5)


def test_precomputed_statistics_are_outputs(device):
    model = Function.Load(acoustic_model(18).file(), device)
    outputs, mean = results(cntk_bridge, model, device), by_name(model.Outputs)["mean"]
    np.testing.assert_array_equal(outputs[mean.Uid], mean.GetValue())


def test_transfer_learning(device):
    """As in CNTK's example, a layer is found by name, and cloned onto an input of the usual axes."""
    model = Function.Load(image_classifier(10).file(), device)
    x = Variable.InputVariable([6, 6, 2], DataType.Float, "x")
    features = {by_name(model.Arguments)["features"]: x}
    base = Function.AsComposite(model.FindByName("pool2")).Clone(ParameterCloningMethod.Freeze, features)
    weights = parameter(cntk_bridge, device, [3, *base.Output.Shape])
    run = Training(
        cntk_bridge, device, CNTKLib.Plus(CNTKLib.Times(weights, base), parameter(cntk_bridge, device, [3]))
    )
    before = np.array(weights.Value())
    assert np.isfinite(run.run(2)).all() and not np.allclose(weights.Value(), before)


def test_restoring_from_a_later_epoch(tmp_path, device):
    later = image_classifier(18)
    later.parameter("z.W", 3, 12, low=1, high=2)
    (path := tmp_path / "model.2").write_bytes(later.file())
    model = Function.Load(image_classifier(18).file(), device)
    model.Restore(path)
    assert np.min(by_name(model.Parameters())["z.W"].Value()) >= 1
    with pytest.raises(ValueError, match="where this graph has"):
        Function.Load(acoustic_model(18).file(), device).Restore(path)
    with pytest.raises(ValueError, match=r"version 1 format, which has no dictionary; use Function\.Load"):
        CNTKDictionary.Load(path)


def test_the_command_inspects_and_converts(tmp_path, capsys):
    (path := tmp_path / "model.dnn").write_bytes(image_classifier(10).file())
    assert main(["inspect", str(path)]) == 0
    assert "features  [6 x 6 x 2]  sequence, batch  Float" in capsys.readouterr().out
    expected = outputs_of(cntk_bridge, Function.AsComposite(Function.Load(path).FindByName("z")), CPU)
    for name, kind in {"new.model": 0, "new.onnx": 1}.items():
        assert main(["convert", str(path), str(tmp_path / name), "--node", "z"]) == 0
        converted = Function.Load(tmp_path / name, CPU, cntk_bridge.ModelFormat(kind))
        found = outputs_of(cntk_bridge, converted, CPU)
        np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-4)
    assert main(["convert", str(path), str(tmp_path / "none"), "--node", "zz"]) == 1
    assert "0 operations named 'zz'" in capsys.readouterr().err


def test_a_deep_network_needs_no_recursion():
    net = Network(18)
    x = net.input("x", 1)
    for i in range(3000):
        x = net.add("Negate", f"n{i}", x)
    assert Function.Load(net.file()).Output.Name == "n2999"
