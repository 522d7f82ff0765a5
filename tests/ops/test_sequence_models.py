"""Models with sequences cross between this package and CNTK, in both directions."""

import re

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Function
from cntk_bridge.graph.walk import Flat
from cntk_bridge.values.dictionary import codec
from tests.support.scenarios import evaluate, numbers, parameter
from tests.support.sequences import assert_same_sequences, fed, made_with_layers, train

LAYERED = ["classifier", "bidirectional", "nested", "windows", "encoder_decoder", "attention", "unfolded"]


@pytest.mark.parametrize("name", LAYERED)
def test_models_from_the_layers_library(from_cntk, request, tmp_path, device, name):
    saved, data, before, after = made_with_layers(from_cntk, request, tmp_path, name)
    model = Function.Load(saved, device)
    inputs = fed(cntk_bridge, model, data, device)
    assert_same_sequences(evaluate(model, inputs, device), before)
    train(model, inputs, device)
    assert_same_sequences(evaluate(model, inputs, device), after)

    def load_ours(api, device):
        loaded = api.Function.Load(model.Save(), device)
        return evaluate(loaded, fed(api, loaded, data, device), device)

    assert_same_sequences(from_cntk(load_ours), after)


def everything(api, device):
    lib, x = api.CNTKLib, api.Variable.InputVariable([4], api.DataType.Float, "x")
    marks, last = lib.Plus(lib.SequenceIsFirst(x), lib.SequenceIsLast(x)), lib.SequenceLast(x, "last")
    padded, mask = lib.SequenceUnpack(x, 0.0, False).Outputs
    first = lib.Slice(x, [api.Axis(0)], [0], [1])
    kernel = parameter(api, device, [2, 4, 3])
    functions = [
        *(lib.SequenceSlice(x, begin, end) for begin, end in [(1, 0), (-3, -1), (0, 2), (1, -1)]),
        *(lib.SequenceFirst(x), lib.SequenceReduceSum(x), lib.SequenceReduceMax(x), lib.SequenceSoftmax(x)),
        *(lib.SequenceWhere(marks), lib.SequenceScatter(lib.SequenceGather(x, marks), marks)),
        *(lib.SequenceBroadcastAs(last, x), lib.ReconcileDynamicAxes(last, x), lib.ToSequenceLike(padded, x)),
        *(
            lib.ToSequence(lib.Reshape(last, [2, 2]), "steps"),
            lib.ToSequence(padded, lib.ReduceSum(mask, api.Axis(0)), "cut"),
        ),
        *(lib.Times(x, first, 1, -2), lib.ReduceSum(x, api.Axis.OperandSequenceAxis())),
        lib.Convolution(kernel, x, [1, 4], [True], [True, False], [1], 1, 1, 0, True),
        lib.ForwardBackward(lib.LabelsToGraph(lib.Plus(lib.Hardmax(x), marks)), x, 3, -1),
        lib.EditDistanceError(x, lib.Negate(x), 1.0, 2.0, 1.0, True, [1]),
    ]
    return [lib.Negate(f) for f in functions]


def operations_in(saved):
    """Each function's op, block name and attribute names, and the ops that feed it."""
    records = {x["uid"]: x for x in codec.decode(saved)["primitive_functions"]}

    def source(uid):
        return records.get(re.sub(r"_Output_\d+$", "", uid), {}).get("op", -1)

    return sorted(
        (x["op"], x.get("block_function_op_name", ""), sorted(x["attributes"]), [*map(source, x["inputs"])])
        for x in records.values()
    )


def test_every_operation_is_saved_as_cntk_saves_it(same_as_cntk, from_cntk, device):
    data = {"x": [numbers(4 * n, n) for n in (4, 6, 3)]}

    def load_ours(api, device):
        saved = [f.Save() for f in everything(cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice)]
        loaded = [api.Function.Load(x, device) for x in saved]
        return [evaluate(f, fed(api, f, data, device), device) for f in loaded]

    expected = same_as_cntk(load_ours)
    theirs = from_cntk(lambda api, device: [f.Save() for f in everything(api, device)])
    for ours, saved, outputs in zip(everything(cntk_bridge, device), theirs, expected, strict=True):
        assert operations_in(ours.Save()) == operations_in(saved)
        loaded = Function.Load(saved, device)
        assert_same_sequences(evaluate(loaded, fed(cntk_bridge, loaded, data, device), device), outputs)
        # What is lowered whole when built here is lowered whole when it comes from a file.
        sizes = [len(Flat(f.node.outputs).variables) for f in (ours, loaded)]
        np.testing.assert_equal(*sizes)
