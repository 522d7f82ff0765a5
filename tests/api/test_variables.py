import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, Constant, DataType, NDArrayView, Parameter, Value, Variable
from tests.support.scenarios import evaluate, parameter, throws, view

FLOAT = DataType.Float


def test_properties_of_each_kind(same_as_cntk):
    def scenario(api, device):
        kind, make = api.DataType.Float, api.Variable.InputVariable
        x, w = make([3], kind, "x"), parameter(api, device, [3], name="w")
        variables = [
            x,
            make([3], api.DataType.Double, "", [api.Axis.DefaultBatchAxis()], True),
            make([], kind, "y", [api.Axis("own"), api.Axis.DefaultBatchAxis()], False, True),
            w,
            api.Constant([2, 1], kind, 1.0, device, "c"),
            api.CNTKLib.Plus(x, w, "sum").Output,
            api.CNTKLib.Negate(x).Output,
        ]
        names = "Shape Name Kind DataType DynamicAxes IsSparse NeedsGradient"
        names += " IsInput IsOutput IsParameter IsConstant"
        return [
            {name: getattr(x, name) for name in names.split()}
            | {"has": [x.HasBatchAxis(), x.HasSequenceAxis()]}
            for x in variables
        ]

    same_as_cntk(scenario)


def test_constructors(same_as_cntk):
    def scenario(api, device):
        made = [
            api.Parameter([2, 1], api.DataType.Double, 0.1, device),
            api.Parameter([2], 0.1, device, "p"),
            api.Parameter([2], np.float64(0.1), device, "p"),
            api.Parameter(view(api, device, [1, 2], [3, 4]), "q"),
            api.Constant([2], 0.5, device),
            api.Constant.Scalar(api.DataType.Double, 0.3),
            api.Constant.Scalar(0.3, device),
            api.Constant([2], 0.1, device, "c").CloneAs(api.DataType.Double),
        ]
        return [(x.Name, x.Value()) for x in made]

    same_as_cntk(scenario, tolerance=0)


def test_which_types_mix(same_as_cntk):
    def scenario(api, device):
        x = api.Variable.InputVariable([2], api.DataType.Double)
        inputs = {x: api.Value.CreateBatch([2], np.array([0.1, 2]), device)}
        half, w = (make([2], api.DataType.Float, 0.5, device) for make in (api.Constant, api.Parameter))
        return (
            evaluate(x + half, inputs, device),
            evaluate(half + x, inputs, device),
            throws(lambda: (x + w).Output),
        )

    same_as_cntk(scenario)


def test_parameters_infer_their_dimensions(same_as_cntk):
    def scenario(api, device):
        lib, kind = api.CNTKLib, api.DataType.Float
        x = api.Variable.InputVariable([3, 2], kind)
        uses = [
            ([4, -1], lambda w: lib.Times(w, x)),
            ([4, -1], lambda w: lib.Times(w, x, 1, 0)),
            ([4, -1, -1], lambda w: lib.Times(w, x)),
            ([-1], lambda w: lib.Plus(x, w)),
            ([1, -1], lambda w: lib.ElementTimes(w, x)),
        ]
        found = []
        for shape, use in uses:
            w = api.Parameter(shape, kind, lib.GlorotUniformInitializer(), device)
            found.append((use(w).Output.Shape, w.Shape, w.Value()))
        return found

    same_as_cntk(scenario, tolerance=0)


def test_a_compiled_step_sees_new_values(same_as_cntk):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([2], api.DataType.Float)
        w, c = parameter(api, device, [2, 2]), api.Constant([1], api.DataType.Float, 2.0, device)
        loss = lib.Square(lib.ElementTimes(w * x, c))
        trainer = lib.CreateTrainer(
            loss, loss, [lib.SGDLearner([w], api.TrainingParameterScheduleDouble(0.01))]
        )
        inputs, shared, found = {x: api.Value.CreateBatch([2], [1, 2, 3, 4], device)}, w.Value(), []
        for change in (
            lambda: None,
            lambda: w.SetValue(view(api, device, [2, 2], [1, 0, 2, 1])),
            lambda: c.SetValue(view(api, device, [1], [-3])),
            lambda: shared.SliceView([0, 1], [2, 1]).SetValue(0.25),
        ):
            change()
            w.RecordValueUpdate()
            found.append(evaluate(loss, inputs, device))
            trainer.TrainMinibatch(inputs, False, device)
            found += [trainer.PreviousMinibatchLossAverage(), np.array(shared)]
        return found

    same_as_cntk(scenario)


def test_set_value_settles_an_inferred_shape(device):
    w = Parameter([2, -1], FLOAT, 0.0, device, "w")
    with pytest.raises(ValueError, match=r"'w'.*not been inferred"):
        w.Value()
    with pytest.raises(ValueError, match="Double"):
        w.SetValue(NDArrayView([2, 5], np.ones(10), device))
    w.SetValue(NDArrayView([2, 3], range(6), device))
    assert w.Shape == (2, 3)
    np.testing.assert_array_equal(np.ravel(w.Value()), range(6))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: Parameter([-3], FLOAT, 0.0), ValueError, "free or empty"),
        (lambda x: Parameter([2], FLOAT, "zeros"), TypeError, "Parameter: initValue must be a number"),
        (lambda x: Parameter([2], FLOAT), TypeError, "initValue is missing"),
        (lambda x: Parameter(np.zeros(2)), TypeError, "NDArrayView, not array"),
        (lambda x: Parameter(x), ValueError, "'x'.* is not a Parameter"),
        (lambda x: Parameter([2], FLOAT, 0.0).SetValue(np.zeros(2)), TypeError, "NDArrayView"),
        (lambda x: x.GetValue(), ValueError, "no value of its own"),
        (lambda x: Variable.InputVariable([2], FLOAT, 3), TypeError, "name must be a string"),
        (lambda x: Variable.InputVariable([2], np.float32), TypeError, "dataType must be a DataType"),
        (lambda x: Variable.InputVariable([2, 0], FLOAT), ValueError, "empty dimension"),
        (lambda x: Variable.InputVariable([2], FLOAT, "", [Axis(0)]), ValueError, "Dynamic axes are"),
        (lambda x: x + 1, TypeError, "Constant.Scalar"),
        (lambda x: CNTKLib.Negate(Value), TypeError, "Variable or a Function"),
        (lambda x: x + Parameter([2], FLOAT, 0.0, None, "b"), ValueError, r"Plus.*\[3\] and \[2\].*'x'.*'b'"),
        (lambda x: CNTKLib.ElementMin(x, Parameter([2], FLOAT, 0.0), "m"), ValueError, "ElementMin 'm'.*'x'"),
        (
            lambda x: x + Variable.InputVariable([3], FLOAT, "", [Axis("t")]),
            ValueError,
            "different dynamic axes",
        ),
        (lambda x: CNTKLib.Times(Parameter([2, 3], FLOAT, 0.0), x, 1.5), TypeError, "integer"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action(Variable.InputVariable([3], FLOAT, "x"))


def test_a_scalar_takes_its_device_by_name(device):
    assert Constant.Scalar(DataType.Double, 0.5, device=device).Value().Device == device
