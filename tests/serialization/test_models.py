import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Function, SizeT, Value, Variable
from cntk_bridge.serialization import operations
from cntk_bridge.values.dictionary import codec
from tests.support.graphs import described, outputs_of
from tests.support.networks import convolutional, mlp
from tests.support.scenarios import evaluate_all, parameter

LAYERED = ["dense", "convolutional", "nested", "others", "transposed", "double"]


def encoded(model):
    return b"".join(codec.encode(model))


def check_outputs(model, data, expected, device):
    (x,) = model.Arguments
    found = evaluate_all(model, {x: Value.CreateBatch(x.Shape, data, device)}, device)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.concatenate(ours), theirs, rtol=1e-4, atol=1e-5)


def records(data):
    """A file's functions and real inputs by uid. CNTK also lists outputs that are used twice as inputs."""
    model = codec.decode(data)
    for record in model["primitive_functions"]:
        record.get("block_function_composite", {}).pop("uid", None)
    kept = [x for x in model["inputs"] if x["kind"] != cntk_bridge.VariableKind.Placeholder]
    model.update((x["uid"], x) for x in kept + model.pop("primitive_functions"))
    del model["inputs"]
    return model


def check_same_records(ours, theirs):
    ours, theirs = records(ours), records(theirs)
    assert ours.keys() == theirs.keys()
    for key in ours:
        assert cntk_bridge.DictionaryValue(ours[key]).AreEqual(theirs[key]), (ours[key], theirs[key])


@pytest.mark.parametrize("name", LAYERED)
def test_models_from_the_layers_library(made_with_layers, name, device):
    theirs, data, *expected = made_with_layers(name)
    model = Function.Load(theirs, device)
    for variant in (model, model.CloneFlattened(), model.Clone(cntk_bridge.ParameterCloningMethod.Freeze)):
        check_outputs(variant, data, expected, device)
    check_same_records(model.Save(), theirs)


def test_shared_parameters_stay_shared(made_with_layers, device):
    model = Function.Load(made_with_layers("nested")[0], device)
    assert [x.Name for x in model.Parameters()] == ["W", "b"]
    assert len(model.FindAllWithName("shared", True)) == 4


def test_a_recurrence_comes_back_as_a_cycle(made_with_layers, device):
    theirs, data, *expected = made_with_layers("recurrent")
    model = Function.Load(theirs, device)
    for variant in (model, model.CloneFlattened(), Function.Load(model.Clone().Save(), device)):
        (x,) = variant.Arguments
        found = evaluate_all(variant, {x: Value.CreateSequence([4], data, device)}, device)
        np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-4, atol=1e-5)
    assert (model.Placeholders(), model.Output.Shape) == ([], (2,))
    delays = [x for x in model.FindAllWithName("") if x.OpName == "PastValue"]
    assert [x.Inputs[0].Owner.OpName for x in delays] == ["LSTM", "LSTM"]
    ours = model.Save()
    check_same_records(ours, theirs)
    check_same_records(Function.Load(ours, device).Save(), theirs)
    # CNTK reads functions in order, so needs a placeholder for whatever is still to come.
    saved = codec.decode(ours)
    known = {x["uid"] for x in saved["inputs"]}
    for record in saved["primitive_functions"]:
        assert known.issuperset(record["inputs"])
        known |= {f"{record['uid']}_Output_{i}" for i in range(2)}
    assert described(Function.Load(model.Clone().Save(), device)) == described(model)


@pytest.mark.parametrize("build", [mlp, convolutional])
@pytest.mark.parametrize("large", [False, True])
def test_cntk_loads_ours(same_as_cntk, build, large, monkeypatch, tmp_path):
    def scenario(api, device):
        CNTKLib.ResetRandomSeed()
        cpu = cntk_bridge.DeviceDescriptor.CPUDevice
        model = build(cntk_bridge, cpu)
        if large:
            monkeypatch.setattr(codec, "LARGEST_MESSAGE", len(model.Save()) - 1)
        model.Save(tmp_path / "model")
        assert (tmp_path / "model").read_bytes().startswith(b"ktnc") == large
        loaded = api.Function.Load(str(tmp_path / "model"), device)
        found = outputs_of(api, loaded, device)
        np.testing.assert_allclose(found, outputs_of(cntk_bridge, model, cpu), rtol=1e-4, atol=1e-5)
        return described(loaded), found

    same_as_cntk(scenario)


@pytest.mark.parametrize("build", [mlp, convolutional])
def test_we_load_cntks(from_cntk, build, device):
    def scenario(api, device):
        model = build(api, device)
        return model.Save(), model.Uid, [x.Uid for x in model.Inputs], outputs_of(api, model, device)

    data, uid, uids, expected = from_cntk(scenario)
    model = Function.Load(bytearray(data), device)
    assert (model.Uid, [x.Uid for x in model.Inputs]) == (uid, uids)
    np.testing.assert_allclose(outputs_of(cntk_bridge, model, device), expected, rtol=1e-4, atol=1e-5)


def test_a_file_from_an_early_cntk(made_with_layers, device):
    theirs, data, *expected = made_with_layers("convolutional")
    model, later = codec.decode(theirs), "dilation groups sequential transpose outputShape kernelShape"
    later += " ceilOutDim includePad disableRegularization inferInputRankToMap rngSeed rngOffset"
    model.update(version=SizeT(2), state={})
    for record in model["primitive_functions"]:
        record["version"] = SizeT(3)
        if "dropoutRate" in record["attributes"]:
            model["state"][record["uid"]] = {"rng_seed": SizeT(77), "rng_offset": SizeT(5)}
        if "spatial" in record["attributes"]:
            record["inputs"].pop()
        record["attributes"] = {k: x for k, x in record["attributes"].items() if k not in later.split()}
    loaded = Function.Load(encoded(model), device)
    check_outputs(loaded, data, expected, device)
    (dropout,) = [x for x in loaded.FindAllWithName("", True) if "dropoutRate" in x.Attributes()]
    assert [dropout.Attributes()[key] for key in ("rngSeed", "rngOffset")] == [77, 5]


def test_dropouts_that_are_older_than_saved_seeds_differ(device):
    x = Variable.InputVariable([2], DataType.Float)
    model = codec.decode(CNTKLib.Dropout(CNTKLib.Dropout(x, 0.5), 0.5).Save())
    for record in model["primitive_functions"]:
        record["attributes"] = {"dropoutRate": 0.5}
    loaded = Function.Load(encoded(model), device)
    assert len({x.Attributes()["rngSeed"] for x in loaded.FindAllWithName("")}) == 2


def test_two_loaded_models_combine_and_save(same_as_cntk):
    def scenario(api, device):
        CNTKLib.ResetRandomSeed()
        data = mlp(cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice).Save()
        first, second = Function.Load(data), Function.Load(data)
        second.Parameters()[0].Value().SetValue(0.25)
        assert first.Output.Uid == second.Output.Uid
        loaded = api.Function.Load(Function.Combine([first, second]).Save(), device)
        return len(loaded.Parameters()), len(loaded.Arguments), outputs_of(api, loaded, device)

    parameters, arguments, outputs = same_as_cntk(scenario)
    assert (parameters, arguments) == (8, 2) and not np.allclose(*outputs)


def test_open_graphs_and_odd_names(device):
    name = "'); import os #\n\0✓"
    w = parameter(cntk_bridge, device, [2, 2], name=name)
    loaded = Function.Load(CNTKLib.Times(w, CNTKLib.PlaceholderVariable(name), name).Save(), device)
    assert [x.Name for x in (loaded, *loaded.Inputs, loaded.Output)] == [name] * 4
    x = Variable.InputVariable([2], DataType.Float)
    found = [outputs_of(cntk_bridge, f, device) for f in (loaded.ReplacePlaceholder(x), w * x)]
    np.testing.assert_array_equal(*found)


def test_a_parameter_without_a_shape_cannot_be_saved(device):
    w = cntk_bridge.Parameter([2, -1], DataType.Float, 0.0, device, "w")
    with pytest.raises(ValueError, match=r"'w'.*has no value yet"):
        CNTKLib.Times(w, CNTKLib.PlaceholderVariable()).Save()


def test_restoring(tmp_path, device):
    saved, other = convolutional(cntk_bridge, device), convolutional(cntk_bridge, device)
    for constant in saved.Constants():
        constant.Value().SetValue(0.5)
    saved.Save(tmp_path / "model")
    before = outputs_of(cntk_bridge, other, device)
    other.Restore(tmp_path / "model")
    after = outputs_of(cntk_bridge, other, device)
    np.testing.assert_array_equal(after, outputs_of(cntk_bridge, saved, device))
    assert not np.allclose(before, after)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda device: mlp(cntk_bridge, device, hidden=6), r"\[3 x 5\] where this graph has .*\[3 x 6\]"),
        (lambda device: CNTKLib.Negate(mlp(cntk_bridge, device)), "nothing where this graph has Negate"),
    ],
)
def test_restoring_another_graph_changes_nothing(build, message, tmp_path, device):
    mlp(cntk_bridge, device).Save(tmp_path / "model")
    other = build(device)
    before = other.Save()
    with pytest.raises(ValueError, match=f"Cannot restore from '.*model': .*{message}"):
        other.Restore(tmp_path / "model")
    assert other.Save() == before


def test_every_op_has_cntks_code():
    found = {code: op.name for code, op in operations.registry().items()}
    assert found == {code: operations.cntk_name(code) for code in found}
    assert {19, 31, 33, 44} <= found.keys()
