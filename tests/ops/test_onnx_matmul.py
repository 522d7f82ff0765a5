import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib
from tests.support.formulas import cases, scenario_of, variable
from tests.support.scenarios import (
    STATIC,
    Operand,
    numbers,
)


@cases(
    matrices=(lambda c, *x: c.MatMul(*x), [3, 2], Operand([4, 3], STATIC)),
    stacks=(lambda c, *x: c.MatMul(*x), [3, 2, 5], [4, 3, 5]),
    gemm=(lambda c, *x: c.Gemm(*x), Operand([3, 2], STATIC), [2, 4], Operand([3], STATIC)),
    gemm_transposed=(lambda c, *x: c.Gemm(*x, 2.0, -0.5, True, True), [2, 3], [4, 2], [3, 4]),
)
def test_values_and_gradients(same_as_cntk, case):
    same_as_cntk(scenario_of(*case))


def test_stacks_broadcast(device):
    scenario = scenario_of(lambda c, *x: c.MatMul(*x), [3, 2, 1, 2], Operand([4, 3, 5], STATIC))
    expected = numbers(36).reshape(3, 2, 1, 2, 3) @ numbers(60, 1).reshape(5, 3, 4)
    assert np.allclose(scenario(cntk_bridge, device)["outputs"][0], expected.ravel(), atol=1e-5)


def test_errors_name_the_operation_and_the_operands():
    a, b = variable([1, 2, 2], "a"), variable([4, 3, 2], "b")
    with pytest.raises(ValueError, match=r"MatMul.*'a'.*\[1 x 2 x 2\].*'b'.*\[4 x 3 x 2\]"):
        CNTKLib.MatMul(a, b)
    with pytest.raises(ValueError, match=r"Gemm.*'a'"):
        CNTKLib.Gemm(a, b, b)
