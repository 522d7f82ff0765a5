import math

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Parameter, Value, Variable
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from tests.support.scenarios import STATIC, Operand, operation

STRAY = [0, 3.9, -0.5, -1, 4, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan, 0.5, 2]


def one_hot(api, x, sparse=False, axis=0):
    return api.CNTKLib.OneHotOp(x, 4, sparse, api.Axis(axis))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_axis_is_inserted(same_as_cntk, axis):
    indices = Operand([2, 3], gradient=False, low=0, high=4)
    same_as_cntk(operation(lambda api, x: one_hot(api, x, axis=axis), indices), tolerance=0)


def test_stray_indices_give_zeros(same_as_cntk):
    indices = Operand([], data=STRAY, gradient=False)
    same_as_cntk(operation(one_hot, indices, lengths=[1] * len(STRAY)), tolerance=0)


def test_stray_indices_select_and_update_nothing(same_as_cntk):
    operands = Operand([3, 4], STATIC), Operand([1], data=STRAY, gradient=False)
    same_as_cntk(operation(lambda api, w, x: w * one_hot(api, x), *operands, lengths=[1] * len(STRAY)))


def test_several_indices_in_a_sample(same_as_cntk):
    operands = Operand([3, 4], STATIC), Operand([2, 3], gradient=False, low=0, high=4)
    same_as_cntk(operation(lambda api, w, x: w * one_hot(api, x), *operands))


def train_table(device, learner, sparse, indices, factors):
    index, factor = (Variable.InputVariable([1], DataType.Float) for _ in range(2))
    table = Parameter([3, 4], DataType.Float, 1.0, device)
    loss = CNTKLib.ElementTimes(table * CNTKLib.OneHotOp(index, 4, sparse, Axis(0)), factor)
    inputs = {index: Value.CreateBatch([1], indices, device), factor: Value.CreateBatch([1], factors, device)}
    CNTKLib.CreateTrainer(loss, loss, [learner([table], Schedule(0.5, 1))]).TrainMinibatch(inputs, device)
    return np.array(table.Value())


@pytest.mark.parametrize("learner", [CNTKLib.SGDLearner, CNTKLib.AdaGradLearner])
def test_stray_sparse_indices_are_as_if_absent(device, learner):
    with_strays = train_table(device, learner, True, STRAY, [1] * len(STRAY))
    np.testing.assert_allclose(with_strays, train_table(device, learner, True, [0, 3, 0, 2], [1] * 4), 1e-6)
    assert (train_table(device, learner, True, [-1, math.nan], [1, 1]) == 1).all()


def test_a_nan_gradient_reaches_only_the_selected_column(device):
    table = train_table(device, CNTKLib.SGDLearner, False, [1, 2], [math.nan, 1])
    np.testing.assert_array_equal(table[:, 0], [1, math.nan, 0.5, 1])


@pytest.mark.parametrize("classes", [0, -1, 2**31])
def test_impossible_numbers_of_classes(classes):
    with pytest.raises(ValueError, match="number of classes"):
        CNTKLib.OneHotOp(Variable.InputVariable([1], DataType.Float), classes, False, Axis(0))


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_large_product_of_looked_up_rows(device, recurrent, monkeypatch):
    """On the CPU it is done once for each distinct row. Indices outside the table give rows of zeros."""

    def trained():
        index = Variable.InputVariable([1], DataType.Float)
        table, w = (
            Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(0.1, 1), device)
            for shape in ([64, 30], [256, 64])
        )
        z = w * (table * CNTKLib.OneHotOp(index, 30, True, Axis(0)))
        before = CNTKLib.PlaceholderVariable([256], z.Output.DynamicAxes)
        h = CNTKLib.Tanh(z + before if recurrent else z)
        loss = CNTKLib.Square(h.ReplacePlaceholder(CNTKLib.PastValue(h)) if recurrent else h)
        trainer = CNTKLib.CreateTrainer(
            loss, loss, [CNTKLib.AdaGradLearner([table, w], Schedule(1e-3), False)]
        )
        for sequences in ([[3, 7, 3, 29], [7, 40, 3]], [[-1], [99]], [[*range(30)] * 5]):
            trainer.TrainMinibatch({index: Value.CreateBatchOfSequences([1], sequences, device)}, device)
        return [np.array(x.Value()) for x in (table, w)]

    found = trained()
    monkeypatch.setattr("cntk_bridge.ops.matmul._LEAST_TERMS", 65)
    for got, want in zip(found, trained(), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)
