"""Graphs from the fuzzer, with CNTK's answers recorded; and those that CNTK refuses or gets wrong."""

import numpy as np
import pytest

import cntk_bridge
from tests.support.formulas import scenario_of
from tests.support.scenarios import Operand
from tools.record.fuzz import RandomGraph


@pytest.mark.parametrize("seed", range(20, 40))
def test_outputs_and_gradients(same_as_cntk, seed):
    same_as_cntk(RandomGraph(seed).scenario)


def test_a_softmax_of_a_scalar(device):
    answer = scenario_of(lambda c, x: c.LogSoftmax(x), [])(cntk_bridge, device)
    assert not np.any(answer["outputs"]) and not np.any(answer["gradients"])


def test_a_parameter_behind_a_stopped_gradient_stays(device):
    def formula(c, x, y):
        return c.Splice([c.Sin(c.StopGradient(x)), y], c.Axis(0))

    stopped, free = scenario_of(formula, [3], [3])(cntk_bridge, device)["gradients"]
    assert not stopped.any() and free.all()


def test_a_row_of_each_sample_times_a_vector(device):
    operands = Operand([1, 3], data=[1, 2, 3]), Operand([3], data=[1, 10, 100])
    answer = scenario_of(lambda c, *x: c.Times(*x), *operands)(cntk_bridge, device)
    assert answer["outputs"][0].tolist() == [321] * 3
