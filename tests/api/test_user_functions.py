"""User functions compute what the same formula of built-in operations does, wherever they stand."""

import gc
import pickle
import weakref

import numpy as np
import pytest

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    ModelFormat,
    NDShape,
    Parameter,
    TrainingParameterScheduleDouble,
    UserFunction,
    Value,
    Variable,
)
from cntk_bridge.serialization import user_functions
from tests.support.sequences import batch

CPU = DeviceDescriptor.CPUDevice


class Tanh(UserFunction):
    """tanh(scale * x). It raises in the method that `failing` names."""

    def __init__(self, scale=1.0):
        self.scale = scale
        self.failing = None
        self.calls = []

    def note(self, method, x):
        self.calls.append((method, x.shape))
        if self.failing == method:
            raise KeyError(method)

    def Forward(self, inputs, outputs):
        self.note("Forward", inputs[0])
        np.tanh(self.scale * inputs[0], out=outputs[0])

    def Backward(self, inputs, outputs, outputGradients, inputGradients):
        self.note("Backward", inputs[0])
        inputGradients[0][...] = self.scale * outputGradients[0] * (1 - outputs[0] ** 2)

    def Serialize(self):
        return {"scale": self.scale}


class ScaleAndTotal(UserFunction):
    """Two inputs, of which one is a parameter, and two outputs of different shapes."""

    def InferOutputs(self, inputShapes):
        return [inputShapes[0], [1]]

    def Forward(self, inputs, outputs):
        x, w = inputs
        outputs[0][...] = x * w
        outputs[1][:, 0] = x.sum(1)

    def Backward(self, inputs, outputs, outputGradients, inputGradients):
        x, w = inputs
        inputGradients[0][...] = outputGradients[0] * w + outputGradients[1]
        inputGradients[1][0] = (outputGradients[0] * x).sum(0)


@pytest.fixture(autouse=True)
def no_factories(monkeypatch):
    monkeypatch.setattr(user_functions, "factories", {})


def weights(shape, seed, device, dtype=DataType.Float):
    return Parameter(shape, dtype, CNTKLib.UniformInitializer(0.5, seed), device)


def applying(function):
    return lambda x: function.Apply([x])


def layers(activation, x, device):
    hidden = activation(CNTKLib.Times(weights([5, 3], 1, device), activation(x)))
    return CNTKLib.Times(weights([2, 5], 2, device), hidden)


def recurrence(activation, x, device):
    state = CNTKLib.PlaceholderVariable([5], x.DynamicAxes)
    total = CNTKLib.Plus(
        CNTKLib.Times(weights([5, 3], 1, device), x), CNTKLib.Times(weights([5, 5], 2, device), state)
    )
    hidden = activation(total)
    return CNTKLib.Times(weights([2, 5], 3, device), hidden.ReplacePlaceholder(CNTKLib.PastValue(hidden)))


class Training:
    def __init__(self, network, activation, device, subdivisions=1):
        self.device = device
        self.x = Variable.InputVariable([3], DataType.Float, "x")
        self.model = network(activation, self.x, device)
        learner = CNTKLib.SGDLearner(self.model.Parameters(), TrainingParameterScheduleDouble(0.05, 1))
        self.trainer = CNTKLib.CreateTrainer(self.model, CNTKLib.Square(self.model), [learner])
        self.trainer.Subdivisions = subdivisions

    def data(self, lengths):
        random = np.random.default_rng(sum(lengths))
        return {self.x: batch(self.x, [random.normal(size=(n, 3)) for n in lengths], self.device)}

    def step(self, lengths=(3, 1, 4)):
        self.trainer.TrainMinibatch(self.data(lengths), self.device)
        return self.trainer.PreviousMinibatchLossAverage()

    def values(self):
        return np.concatenate([np.ravel(x.Value()) for x in self.model.Parameters()])


def evaluate(model, data, device=CPU):
    outputs = {model.Output: None}
    model.Evaluate({model.Arguments[0]: Value.CreateBatch([3], data, device)}, outputs, device)
    return np.ravel(outputs[model.Output])


@pytest.mark.parametrize(("network", "subdivisions"), [(layers, 1), (layers, 2), (recurrence, 1)])
def test_it_trains_as_the_built_in_operation_does(device, network, subdivisions):
    own = Training(network, applying(Tanh()), device, subdivisions)
    built_in = Training(network, CNTKLib.Tanh, device)
    for lengths in (3, 1, 4), (3, 1, 4), (2, 2), (17, 9, 1):
        assert own.step(lengths) == pytest.approx(built_in.step(lengths), rel=1e-5)
    np.testing.assert_allclose(own.values(), built_in.values(), atol=1e-5)


def test_each_pass_is_one_call_on_the_real_samples(device):
    function = Tanh()
    Training(layers, applying(function), device).step((3, 1, 4))
    assert function.calls == [("Forward", (8, 3)), ("Forward", (8, 5)), ("Backward", (8, 5))]


def test_a_recurrence_calls_it_for_each_time_step(device):
    function = Tanh()
    Training(recurrence, applying(function), device).step((3, 1, 4))
    assert [shape[0] for _, shape in function.calls] == [3, 2, 2, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("method", ["Forward", "Backward"])
@pytest.mark.parametrize(("network", "subdivisions"), [(layers, 1), (layers, 2), (recurrence, 1)])
def test_an_exception_reaches_the_caller_and_changes_nothing(device, network, subdivisions, method):
    function = Tanh()
    broken = Training(network, applying(function), device, subdivisions)
    unbroken = Training(network, applying(Tanh()), device, subdivisions)
    first = broken.step()
    function.failing = method
    with pytest.raises(KeyError, match=method):
        broken.step((2, 5))
    assert broken.trainer.PreviousMinibatchLossAverage() == first
    assert broken.trainer.TotalNumberOfSamplesSeen() == 8
    function.failing = None
    assert [first, broken.step()] == [unbroken.step(), unbroken.step()]
    np.testing.assert_array_equal(broken.values(), unbroken.values())


@pytest.mark.parametrize("dtype", [DataType.Float, DataType.Double])
def test_several_inputs_and_outputs(device, dtype):
    x = CNTKLib.InputVariable([3], dtype, True, "x")
    w = weights([3], 1, device, dtype)
    scaled, total = ScaleAndTotal().Apply([x, w]).Outputs
    assert (scaled.Shape, total.Shape) == ((3,), (1,))
    data = {x: Value.CreateBatch([3], np.arange(12.0) / 7, device, dataType=dtype)}
    found = []
    for parts in (scaled, total), (CNTKLib.ElementTimes(x, w), CNTKLib.ReduceSum(x, Axis(0))):
        root = CNTKLib.ElementTimes(*parts)
        gradients, outputs = {x: None, w: None}, {root.Output: None}
        root.Gradients(data, gradients, outputs, device)
        found.append(np.concatenate([np.ravel(x) for x in (*gradients.values(), *outputs.values())]))
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-6)


def test_a_function_of_parameters_alone_is_called_every_time(device):
    function = Tanh()
    model = CNTKLib.Plus(
        Variable.InputVariable([3], DataType.Float), function.Apply([weights([3], 1, device)])
    )
    first = evaluate(model, [0, 0, 0], device)
    function.scale = -1
    np.testing.assert_array_equal(evaluate(model, [0, 0, 0], device), -first)


@pytest.mark.parametrize("needs_zeros", [True, False])
def test_outputs_start_as_zeros_unless_it_declines(needs_zeros):
    class Adding(UserFunction):
        NeedsZeros = needs_zeros

        def Forward(self, inputs, outputs):
            found.append(outputs[0].tolist())
            outputs[0][...] = inputs[0]

    found = []
    model = Adding().Apply([Variable.InputVariable([3], DataType.Float)])
    for _ in range(2):
        evaluate(model, [1, 2, 3])
    assert found[1] == [[0, 0, 0] if needs_zeros else [1, 2, 3]]


def test_free_dimensions_and_sparse_data(device):
    x = Variable.InputVariable([NDShape.FreeDimension], DataType.Float, "x")
    model = Tanh().Apply([x])
    for size in 3, 5:
        outputs = {model.Output: None}
        model.Evaluate({x: Value.CreateBatch(size, [0, 2], device)}, outputs, device)
        np.testing.assert_allclose(
            np.ravel(outputs[model.Output]), np.tanh(np.eye(size)[[0, 2]]).ravel(), 1e-6
        )


def test_its_shape_rule_sees_plain_numbers(device):
    class Dot(UserFunction):
        def InferOutputs(self, inputShapes):
            assert inputShapes[0] == inputShapes[1]
            return [[1]]

        def Forward(self, inputs, outputs):
            outputs[0][:, 0] = (inputs[0] * inputs[1]).sum(1)

    inputs = [Variable.InputVariable([NDShape.FreeDimension], DataType.Float) for _ in range(2)]
    model = Dot().Apply(inputs)
    for size in 3, 5:
        outputs = {model.Output: None}
        model.Evaluate(dict.fromkeys(inputs, Value.CreateBatch([size], [2] * size, device)), outputs, device)
        assert np.ravel(outputs[model.Output]) == [4 * size]


def test_it_saves_and_loads_through_its_factory():
    x = Variable.InputVariable([3], DataType.Float, "x")
    total = ScaleAndTotal().Apply([Tanh(2.0).Apply([x], "first"), weights([3], 1, CPU)]).Outputs[1]
    model = Tanh(0.25).Apply([total])
    saved = model.Save()
    UserFunction.Register("ScaleAndTotal", lambda state: ScaleAndTotal())
    with pytest.raises(NotImplementedError, match=r"user function 'Tanh'.*UserFunction\.Register"):
        Function.Load(saved, CPU)
    UserFunction.Register("Tanh", lambda state: None)
    with pytest.raises(TypeError, match="must return a UserFunction"):
        Function.Load(saved, CPU)
    UserFunction.Register("Tanh", lambda state: Tanh(state["scale"]))
    UserFunction.Register("ScaleAndTotal", lambda state: Tanh())
    with pytest.raises(ValueError, match="gives 1 shapes for 2 outputs"):
        Function.Load(saved, CPU)
    UserFunction.Register("ScaleAndTotal", lambda state: ScaleAndTotal())
    loaded = Function.Load(saved, CPU)
    assert loaded.Save() == saved
    assert loaded.FindByName("first").OpName == "UserTanh"
    expected = np.tanh(0.25 * np.tanh([2, 4, -6]).sum())
    for copy in loaded, model.Clone(), pickle.loads(pickle.dumps(model)):
        assert evaluate(copy, [1, 2, -3]) == pytest.approx([expected])


def test_a_checkpoint_needs_no_factory(tmp_path):
    first, second = (Training(layers, applying(Tanh()), CPU) for _ in range(2))
    first.step()
    first.trainer.SaveCheckpoint(tmp_path / "checkpoint")
    second.trainer.RestoreFromCheckpoint(tmp_path / "checkpoint")
    assert second.step() == first.step()


def test_onnx_export_is_refused_even_under_a_built_in_name(tmp_path):
    model = Tanh(2.0).Apply([Variable.InputVariable([3], DataType.Float)])
    with pytest.raises(NotImplementedError, match="UserTanh"):
        model.Save(tmp_path / "model.onnx", ModelFormat.ONNX)


def test_compiled_code_does_not_keep_it_alive():
    function = Tanh()
    Training(layers, applying(function), CPU).step()
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None


def test_it_may_run_another_graph_but_not_its_own(device):
    inner = CNTKLib.Exp(Variable.InputVariable([3], DataType.Float))

    class Nested(UserFunction):
        def Forward(self, inputs, outputs):
            outputs[0].flat = evaluate(inner, inputs[0], device)

    model = CNTKLib.Negate(Nested().Apply([CNTKLib.Negate(Variable.InputVariable([3], DataType.Float))]))
    np.testing.assert_allclose(evaluate(model, [0, 1, 2], device), -np.exp([0, -1, -2]), rtol=1e-6)
    inner = model
    with pytest.raises(RuntimeError, match="cannot run the graph"):
        evaluate(model, [0, 1, 2], device)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"Forward": UserFunction.Forward}, NotImplementedError, "Faulty has no Forward"),
        ({"Backward": UserFunction.Backward}, NotImplementedError, "Faulty has no Backward"),
        ({"Forward": lambda self, x, y: x[0] + 1}, TypeError, "Faulty.Forward must write into"),
        ({"Forward": lambda self, x, y: x[0].fill(0)}, ValueError, "read-only"),
        ({"InferOutputs": lambda self, shapes: shapes[0]}, ValueError, "must give a list of 1 to 64 shapes"),
        ({"InferOutputs": lambda self, shapes: [[-1]]}, ValueError, "cannot be the shape of an output"),
    ],
)
def test_mistakes_are_named(members, error, message):
    with pytest.raises(error, match=message):
        Training(layers, applying(type("Faulty", (Tanh,), members)()), CPU).step()


def test_a_parameter_is_refused_inside_a_recurrence():
    def activation(x):
        return CNTKLib.Tanh(ScaleAndTotal().Apply([x, weights([5], 1, CPU)]).Outputs[0])

    with pytest.raises(ValueError, match="every operand of a user function needs dynamic axes"):
        Training(recurrence, activation, CPU).step()
