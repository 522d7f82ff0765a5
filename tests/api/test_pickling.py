import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, Constant, DataType, DeviceDescriptor, Function, Parameter, Variable
from tests.support.graphs import described, outputs_of
from tests.support.scenarios import parameter, view
from tests.support.trained_graphs import GRAPHS, training

CPU = DeviceDescriptor.CPUDevice


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.fixture(params=[pickled, copy.deepcopy])
def copied(request):
    return request.param


def vector(name="x"):
    return Variable.InputVariable([2], DataType.Float, name)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_copy_trains_as_the_original_and_apart_from_it(copied, device, name):
    model = GRAPHS[name](cntk_bridge, device)
    outputs_of(cntk_bridge, model, device)  # it now has a compiled plan, which stays behind
    twin, before = copied(model), model.Save()
    assert twin.Save() == before
    losses = training(cntk_bridge, device, twin)[1](3)
    assert model.Save() == before
    np.testing.assert_allclose(training(cntk_bridge, device, model)[1](3), losses, rtol=1e-5)


def test_what_is_shared_stays_shared(copied, device):
    x, w = vector(), parameter(cntk_bridge, device, [2, 2], name="w")
    hidden = CNTKLib.Times(w, x, "hidden")
    model = CNTKLib.Softplus(hidden)
    loss = CNTKLib.SquaredError(model, vector("y"))
    given = {x: "key"}, w, w.Value(), model, loss, hidden.Output, hidden.RootFunction, model
    keys, w2, values, model2, loss2, output, root, again = copied(given)
    assert type(w2) is Parameter and w2 is not w
    assert model2.Parameters() == loss2.Parameters() == [w2]
    assert model2.Arguments == [*keys] == loss2.Arguments[:1]
    assert model2.FindByName("hidden") is root is output.Owner
    assert again is model2
    values.SetValue(0)
    assert not np.any(w2.Value()) and np.all(w.Value())


def test_an_output_brings_its_graph(copied, device):
    top = CNTKLib.TopK(CNTKLib.Times(parameter(cntk_bridge, device, [3, 2]), vector()), 2, "top")
    found = copied(top.Outputs[1])
    assert found.Name == "top_TopKIndexMask"
    np.testing.assert_array_equal(
        outputs_of(cntk_bridge, found.ToFunction(), device), outputs_of(cntk_bridge, top, device)
    )


def test_a_deep_loop(copied):
    hole = CNTKLib.PlaceholderVariable([2])
    top = CNTKLib.Plus(CNTKLib.PastValue(hole), vector())
    for _ in range(3000):
        top = CNTKLib.Negate(top)
    top.ReplacePlaceholder(top.Output)
    twin = copied(top)
    assert len(twin.FindAllWithName("")) == len(top.FindAllWithName("")) > 3000
    assert described(twin) == described(top)


def test_placeholders_and_parameters_that_wait_for_a_shape(copied, device):
    w = Parameter([3, -1], DataType.Float, CNTKLib.GlorotUniformInitializer(), device)
    layer = CNTKLib.LeakyReLU(CNTKLib.Times(w, CNTKLib.PlaceholderVariable()), 0.5)
    twin = copied(layer).ReplacePlaceholder(vector())
    assert w.Shape == (3, -1) and len(layer.Placeholders()) == 1
    layer.ReplacePlaceholder(vector())
    np.testing.assert_array_equal(
        outputs_of(cntk_bridge, twin, device), outputs_of(cntk_bridge, layer, device)
    )


def test_a_random_stream_goes_on_from_where_it_was(copied, device):
    noise = CNTKLib.NormalRandom([4], DataType.Float)
    first = outputs_of(cntk_bridge, noise, device)
    twin = copied(noise)
    second = outputs_of(cntk_bridge, noise, device)
    np.testing.assert_array_equal(outputs_of(cntk_bridge, twin, device), second)
    assert not np.array_equal(first, second)


def test_names_and_attributes(copied):
    both = Function.Combine([CNTKLib.Exp(vector()), vector("y")], "both")
    both.GetCustomAttributes()["note"] = 3
    twin = copied(both)
    assert (twin.Name, twin.Uid, twin.GetCustomAttributes()["note"]) == ("both", both.Uid, 3)
    assert twin.Outputs[0].Owner.OpName == "Exp" and twin.Outputs[1].Owner is None
    assert not copied(Variable()).IsInitialized()


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol(protocol):
    model = GRAPHS["loop"](cntk_bridge, CPU)
    assert pickle.loads(pickle.dumps(model, protocol)).Save() == model.Save()


def test_a_shallow_copy_is_the_same_graph():
    c = Constant(view(cntk_bridge, CPU, [2], [1, 2]))
    model = CNTKLib.Plus(c, vector())
    assert copy.copy(c) is c and copy.copy(model).Output is model.Output


def activated(activation, model):
    model = activation(model)
    return model, outputs_of(cntk_bridge, model, CPU)


def test_another_process_runs_a_model_and_sends_one_back():
    model = GRAPHS["slopes"](cntk_bridge, CPU)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        returned, numbers = pool.apply(activated, (CNTKLib.Tanh, model))
    np.testing.assert_array_equal(numbers, activated(CNTKLib.Tanh, model)[1])
    np.testing.assert_array_equal(numbers, outputs_of(cntk_bridge, returned, CPU))
