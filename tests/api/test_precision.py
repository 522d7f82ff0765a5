import numpy as np
import pytest

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceKind,
    MatmulPrecision,
    NDArrayView,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge.jit import loader

REDUCED = {MatmulPrecision.TF32: 2.0**-11, MatmulPrecision.BFloat16: 2.0**-8}


@pytest.fixture(autouse=True)
def full_afterwards():
    yield
    CNTKLib.SetMatmulPrecision(MatmulPrecision.Full)


def layer(device, dtype=np.float32):
    rng = np.random.default_rng(0)
    weights, data = rng.normal(size=(200, 130)).astype(dtype), rng.normal(size=(37, 200)).astype(dtype)
    x = Variable.InputVariable([200], DataType.Float if dtype is np.float32 else DataType.Double)
    w = Parameter(NDArrayView([130, 200], weights.ravel(), device))
    return CNTKLib.Times(w, x), {x: Value.CreateBatch([200], data, device)}, weights, data


def evaluate(model, arguments, device):
    outputs = {model.Output: None}
    model.Evaluate(arguments, outputs, device)
    return outputs[model.Output].GetDenseArray(model.Output).reshape(37, -1)


def rounds(device, precision):
    if device.Type == DeviceKind.CPU:
        return precision == MatmulPrecision.BFloat16 and loader.has_bfloat16()
    from cntk_bridge.backends.cuda.backend import compute_capability

    return compute_capability(device.Id) >= 80


@pytest.mark.parametrize("precision", REDUCED)
def test_the_setting_takes_effect_at_the_next_run_and_can_be_undone(device, precision):
    model, arguments, weights, data = layer(device)
    assert CNTKLib.GetMatmulPrecision() is MatmulPrecision.Full
    full = evaluate(model, arguments, device)
    CNTKLib.SetMatmulPrecision(precision)
    assert CNTKLib.GetMatmulPrecision() is precision
    reduced = evaluate(model, arguments, device)
    assert np.all(abs(reduced - full) <= 2 * REDUCED[precision] * (abs(data) @ abs(weights)))
    assert np.array_equal(reduced, full) != rounds(device, precision)
    CNTKLib.SetMatmulPrecision(MatmulPrecision.Full)
    np.testing.assert_array_equal(evaluate(model, arguments, device), full)


def test_double_is_never_rounded(device):
    model, arguments, weights, data = layer(device, np.float64)
    CNTKLib.SetMatmulPrecision(MatmulPrecision.BFloat16)
    np.testing.assert_allclose(evaluate(model, arguments, device), data @ weights, atol=1e-12)


def test_parameters_keep_steps_that_bfloat16_would_lose(device):
    model, arguments, weights, data = layer(device)
    CNTKLib.SetMatmulPrecision(MatmulPrecision.BFloat16)
    loss = CNTKLib.ReduceSum(CNTKLib.Square(model), Axis.AllStaticAxes())
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(1e-6, 1))
    CNTKLib.CreateTrainer(model, loss, [learner]).TrainMinibatch(arguments, False, device)
    step = weights - np.array(model.Parameters()[0].Value()).reshape(weights.shape)
    np.testing.assert_allclose(step, 2e-6 * data.T @ (data @ weights), atol=1e-5)
    assert np.median(abs(step)) > 1e-4
