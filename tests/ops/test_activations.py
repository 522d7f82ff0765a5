import math

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib
from tests.support.formulas import cases, fixed, scenario_of, variable
from tests.support.scenarios import (
    BATCH,
    SEQUENCE,
    STATIC,
    Operand,
    dynamic_axes,
)

EDGES = [0, -0.0, 1, -1, 0.3, -0.3, 1.5, -2.5, 4, -4, 100, -100]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "call",
    [
        ["Sigmoid"],
        ["Tanh"],
        ["ReLU"],
        ["ELU"],
        ["ELU", 0.3],
        ["SELU"],
        ["SELU", 2.0, 0.7],
        ["LeakyReLU", 0.1],
        ["Softplus"],
        ["Softsign"],
        ["HardSigmoid", 0.5, 0.5],
        ["StraightThrough"],
    ],
    ids=str,
)
def test_at_the_kinks_and_far_out(same_as_cntk, call, dtype):
    def formula(c, x):
        return getattr(c, call[0])(x, *call[1:])

    same_as_cntk(scenario_of(formula, Operand([len(EDGES)], data=EDGES), lengths=[1], dtype=dtype))


def test_infinities_and_nan(same_as_cntk):
    def formula(c, x):
        return c.Combine([c.Sigmoid(x), c.Tanh(x), c.ReLU(c.Abs(x)), c.ELU(x), c.Softplus(x)])

    same_as_cntk(scenario_of(formula, fixed([3], [math.inf, -math.inf, math.nan]), lengths=[1]))


@cases(
    prelu=(lambda c, *x: c.PReLU(*x), Operand([1, 2], STATIC), [5, 2]),
    over_a_sample=(lambda c, x: c.Softmax(x), Operand([5, 3], SEQUENCE)),
    over_columns=(lambda c, x: c.Softmax(x), Operand([3, 2, 2], STATIC)),
    large=(lambda c, x: c.Softmax(x), Operand([3], data=[1000, 1001, -math.inf, -1000, -1001])),
    long=(lambda c, x: c.Softmax(x, c.Axis(0)), [131]),
    first_axis=(lambda c, x: c.Softmax(x, c.Axis(0)), [3, 2]),
    last_axis=(lambda c, x: c.Softmax(x, c.Axis(-1), "named"), [3, 2, 5]),
    all_static_axes=(lambda c, x: c.Softmax(x, c.AllStaticAxes), [3, 2]),
    log=(lambda c, x: c.LogSoftmax(x), Operand([3, 2], low=-200, high=200)),
    log_along_axis=(lambda c, x: c.LogSoftmax(x, c.Axis(1)), [3, 2]),
    log_over_the_batch=(lambda c, x: c.LogSoftmax(c.Sin(x), c.DefaultBatchAxis), [3]),
    hardmax_ties=(lambda c, x: c.Hardmax(x), fixed([3, 2], [0, 1, 1, 0, 2])),
    hardmax_columns=(lambda c, x: c.Hardmax(x), fixed([3, 2], axes=STATIC)),
)
def test_softmaxes_and_learnt_slopes(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


def test_an_operand_that_is_supplied_later(same_as_cntk):
    def formula(c, x):
        later = c.api.Variable.PlaceholderVariable([3, 2], dynamic_axes(c.api, BATCH))
        return c.Softmax(c.LeakyReLU(later, 0.5), c.Axis(1)).ReplacePlaceholder(x)

    same_as_cntk(scenario_of(formula, [3, 2]))


def test_a_bad_axis_names_the_operation_and_the_operand():
    with pytest.raises(ValueError, match=r"Softmax 'p'.*'x'.*\[3 x 2\].*axis 2"):
        CNTKLib.Softmax(variable([3, 2]), Axis(2), "p")
