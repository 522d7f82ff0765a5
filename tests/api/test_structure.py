"""Graphs are built as CNTK's C++ builds them, so that programs see the same and its checkpoints restore."""

from pathlib import Path

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, Function, ParameterCloningMethod, Variable
from tests.support.graphs import described, outputs_of
from tests.support.scenarios import BATCH, SEQUENCE, dynamic_axes, numbers, throws
from tests.support.trained_graphs import GRAPHS, training

SAVED = Path(__file__).parents[1] / "serialization" / "saved" / "first"


def declared(api, shape, name="x", axes=SEQUENCE, kind=DataType.Float):
    return api.Variable.InputVariable(shape, kind, name, dynamic_axes(api, axes))


@pytest.mark.parametrize("name", GRAPHS)
def test_inputs_have_cntks_order_and_types(same_as_cntk, name):
    def scenario(api, device):
        model = GRAPHS[name](api, device)
        operands = [x.Owner and x.Owner.OpName for x in model.RootFunction.Inputs]
        return [(x.Name, x.Kind, x.Shape, x.DataType) for x in model.Inputs], operands

    same_as_cntk(scenario)


@pytest.mark.parametrize("name", GRAPHS)
def test_cntks_checkpoint_goes_on_as_in_cntk(from_cntk, device, tmp_path, name):
    files = tmp_path / "checkpoint", tmp_path / "checkpoint.ckp"

    def scenario(api, device):
        trainer, run = training(api, device, GRAPHS[name](api, device))
        run(2)
        trainer.SaveCheckpoint(str(files[0]))
        return [path.read_bytes() for path in files], run(3)

    contents, losses = from_cntk(scenario)
    for path, content in zip(files, contents, strict=True):
        path.write_bytes(content)
    trainer, run = training(cntk_bridge, device, GRAPHS[name](cntk_bridge, device))
    trainer.RestoreFromCheckpoint(files[0])
    np.testing.assert_allclose(run(3), losses, rtol=1e-4)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("listed", [False, True], ids=["Parameters()", "listed by name"])
def test_a_checkpoint_of_our_first_version_goes_on_unbroken(device, name, listed):
    def started():
        CNTKLib.ResetRandomSeed(0)
        return training(cntk_bridge, device, GRAPHS[name](cntk_bridge, device), listed)

    trainer, run = started()
    trainer.RestoreFromCheckpoint(SAVED / f"{name}{'_listed' if listed else ''}")
    np.testing.assert_allclose(run(3), started()[1](5)[2:], rtol=1e-4)


def test_cntk_loads_a_broadcast_along_a_sequence(same_as_cntk):
    saved = GRAPHS["broadcast"](cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice).Save()
    same_as_cntk(lambda api, device: described(api.Function.Load(saved, device))[2])


def test_a_placeholder_can_come_from_another_sequence_axis(same_as_cntk):
    def scenario(api, device):
        hole = api.CNTKLib.PlaceholderVariable("hole")
        other = api.Variable.InputVariable(
            [2], DataType.Float, "y", [api.Axis("own"), api.Axis.DefaultBatchAxis()]
        )
        return outputs_of(api, api.CNTKLib.Minus(declared(api, [2]), hole).ReplacePlaceholder(other), device)

    same_as_cntk(scenario)


def test_a_placeholder_hands_its_shape_to_another(same_as_cntk):
    def scenario(api, device):
        lib = api.CNTKLib
        return (
            lib.Exp(lib.PlaceholderVariable([2]))
            .ReplacePlaceholder(lib.PlaceholderVariable("p"))
            .Output.Shape
        )

    assert same_as_cntk(scenario) == [2]


def test_a_parameter_of_unknown_type_takes_its_operations(same_as_cntk):
    def scenario(api, device):
        w = api.Parameter([2], api.DataType.Unknown, api.CNTKLib.UniformInitializer(1, 3), device)
        api.CNTKLib.Plus(declared(api, [2], kind=DataType.Double), w)
        return w.DataType, w.Value()

    same_as_cntk(scenario, tolerance=0)


def test_a_graph_whose_type_is_still_open_is_saved(device):
    loaded = Function.Load(CNTKLib.LeakyReLU(CNTKLib.PlaceholderVariable(), 0.5).Save(), device)
    assert loaded.ReplacePlaceholder(declared(cntk_bridge, [2])).Output.DataType == DataType.Float


def test_a_combine_lists_its_own_variables_first(same_as_cntk):
    def scenario(api, device):
        both = api.Function.Combine(
            [api.CNTKLib.Exp(declared(api, [2], "x")).Output, declared(api, [2], "y")]
        )
        return [x.Name for x in both.Arguments]

    assert same_as_cntk(scenario) == ["y", "x"]


def test_names_of_several_outputs(same_as_cntk):
    def scenario(api, device):
        lib, x = api.CNTKLib, declared(api, [3, 2])
        x = lib.Plus(x, api.Parameter([3], DataType.Float, 0.0, device))
        graphs = [lib.TopK(x, 2, "top"), lib.TopK(x, 2), lib.SequenceUnpack(x, 0, False, "steps")]
        flags = [[x.NeedsGradient for x in graph.Outputs] for graph in graphs]
        graphs.append(lib.TopK(x, 2, api.Axis(1), "across"))
        graphs += [api.Function.Load(graph.Save(), device) for graph in graphs]
        graphs += [graph.Clone(ParameterCloningMethod.Share, {}) for graph in graphs]
        return flags, [[x.Name for x in graph.Outputs] for graph in graphs]

    same_as_cntk(scenario)


def test_names_inside_blocks(same_as_cntk):
    def scenario(api, device):
        lib, x, axis = api.CNTKLib, declared(api, [3, 2], axes=BATCH), api.Axis(1)
        graphs = [lib.Flatten(x, "n"), lib.ELU(x, 0.5, "n"), lib.TopK(x, 1, axis, "n")]
        graphs.append(lib.ReduceSum(x, [axis, api.Axis.DefaultBatchAxis()], True, "n"))
        names = "n", "n_ELU", "_static_axes_subop", "_batch_axes_subop"
        return [[len(graph.FindAllWithName(name, True)) for name in names] for graph in graphs]

    same_as_cntk(scenario)


def test_a_clone_names_an_output_after_its_operation(same_as_cntk):
    def scenario(api, device):
        function = api.CNTKLib.Exp(declared(api, [2]))
        function.RootFunction.SetName("late")
        return function.Output.Name, function.Clone(ParameterCloningMethod.Share, {}).Output.Name

    assert same_as_cntk(scenario) == ["", "late"]


def test_a_clone_whose_output_is_replaced(same_as_cntk):
    def scenario(api, device):
        lib, share = api.CNTKLib, ParameterCloningMethod.Share
        top, pair, y = (
            lib.Exp(declared(api, [4]), "top"),
            lib.TopK(declared(api, [4]), 2),
            declared(api, [2], "y"),
        )
        clones = [top.Clone(share, {top.Output: new}) for new in (lib.Log(y, "other").Output, y)]
        return [*map(described, clones)], throws(lambda: pair.Clone(share, {pair.Outputs[0]: y}))

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("build", "before", "after"),
    [
        (lambda api, x: api.CNTKLib.ReduceSum(x, api.Axis(-1)), [4], [3, 2]),
        (lambda api, x: api.CNTKLib.Reshape(x, [2, 2]), [4], [4, 3]),
        (lambda api, x: api.CNTKLib.Splice([x, x], api.Axis(-1)), [2], [2, 3]),
        (lambda api, x: api.CNTKLib.Slice(x, [api.Axis(-1), api.Axis(0)], [0, 1], [1, 2]), [2, 2], [2, 2, 2]),
        (
            lambda api, x: api.CNTKLib.Pooling(x, api.PoolingType.Max, api.NDShape.Unknown()),
            [2, 2, 1],
            [4, 3, 1],
        ),
    ],
    ids=["ReduceSum", "Reshape", "Splice", "Slice", "Pooling"],
)
def test_axes_and_windows_stay_when_the_operand_is_replaced(same_as_cntk, build, before, after):
    def scenario(api, device):
        x = declared(api, before)
        clone = build(api, x).Clone(ParameterCloningMethod.Share, {x: declared(api, after, "y")})
        return clone.Output.Shape, outputs_of(api, clone, device)

    same_as_cntk(scenario)


def test_texts_give_the_shape_first():
    x = Variable.InputVariable([3, 2], DataType.Float, "x")
    y = Variable.InputVariable([-3], DataType.Float, "y", [Axis("own"), Axis.DefaultBatchAxis()])
    assert x.AsString() == "Input('x', [3 x 2], [*, #])"
    assert y.AsString() == "Input('y', [*], [own, #])"
    assert CNTKLib.PlaceholderVariable("p").AsString() == "Placeholder('p', [???], [???])"
    assert cntk_bridge.Parameter([2], DataType.Float, 0, None, "w").AsString() == "Parameter('w', [2], [])"
    text = "Input('x', [3 x 2], [*, #]) -> Output('e', [3 x 2], [*, #])"
    assert CNTKLib.Exp(x, "e").AsString() == f"Composite(Exp): {text}"
    assert CNTKLib.Exp(x, "e").RootFunction.AsString() == f"Exp: {text}"


@pytest.mark.parametrize("name", [(), ("leaky",)])
def test_leaky_relu_without_alpha(device, name):
    data = numbers(4)
    leaky = CNTKLib.LeakyReLU(cntk_bridge.Constant(cntk_bridge.NDArrayView([4], data, device)), *name)
    assert leaky.Name == "".join(name)
    np.testing.assert_allclose(outputs_of(cntk_bridge, leaky, device)[0], np.maximum(data, 0.01 * data))


def test_a_read_only_constant_restores_only_from_its_own_values(device, tmp_path):
    def model(constant, weight):
        fixed = cntk_bridge.Constant(cntk_bridge.NDArrayView([1], [constant], device).Alias(True), "fixed")
        return CNTKLib.Plus(cntk_bridge.Parameter([1], DataType.Float, weight, device), fixed)

    model(2.0, 5.0).Save(tmp_path / "model")
    same, other = model(2.0, 0.0), model(3.0, 0.0)
    same.Restore(tmp_path / "model")
    with pytest.raises(ValueError, match=r"'fixed'.*read-only"):
        other.Restore(tmp_path / "model")
    assert [np.asarray(x.Parameters()[0].Value()).item() for x in (same, other)] == [5, 0]
