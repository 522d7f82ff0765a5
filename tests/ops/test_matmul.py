import pytest

from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation, throws
from tools.record.answers import differences, run_ours


@pytest.mark.parametrize(
    ("left", "right", "rank"),
    [
        ([7, 33], [33], 1),
        ([2, 3], [3, 4], 1),
        ([2, 3, 4], [3, 4, 5], 1),
        ([2, 3, 4], [4, 5], 2),
        ([3], [3], 1),
        ([1, 1], [1, 1, 1], 1),
    ],
    ids=str,
)
def test_times(same_as_cntk, left, right, rank):
    same_as_cntk(operation(lambda api, a, b: api.CNTKLib.Times(a, b, rank), Operand(left, STATIC), right))


@pytest.mark.parametrize(
    "axes", [(BATCH, BATCH), (SEQUENCE, STATIC), (STATIC, STATIC), (BATCH, SEQUENCE)], ids=str
)
def test_times_with_a_matrix_for_each_sample(same_as_cntk, axes):
    same_as_cntk(operation(lambda api, a, b: a * b, Operand([2, 3], axes[0]), Operand([3, 2], axes[1])))


@pytest.mark.parametrize(
    ("left", "right", "axes"),
    [([3, 2], [3, 4], STATIC), ([3, 1], [3, 1, 1], STATIC), ([3, 2], [3], BATCH)],
    ids=str,
)
def test_transpose_times(same_as_cntk, left, right, axes):
    same_as_cntk(operation(lambda api, a, b: api.CNTKLib.TransposeTimes(a, b), Operand(left, axes), right))


def test_transpose_times_of_two_vectors_is_their_inner_product(from_cntk, device):
    def scenario(left):
        return operation(lambda api, a, b: api.CNTKLib.TransposeTimes(a, b), Operand(left, STATIC), [5])

    assert not list(differences(run_ours(scenario([5]), device), from_cntk(scenario([5, 1]))))


def test_double(same_as_cntk):
    same_as_cntk(operation(lambda api, a, b: a * b, Operand([3, 5], STATIC), [5, 2], dtype=float))


def test_refused_shapes(same_as_cntk):
    def scenario(api, device):
        def refused(name, left, right, rank):
            w = api.Parameter(left, api.DataType.Float, 1.0, device)
            x = api.Variable.InputVariable(right, api.DataType.Float)
            return throws(lambda: getattr(api.CNTKLib, name)(w, x, rank).Output.Shape)

        return [
            refused("Times", [2, 6], [3, 2], 1),
            refused("Times", [2, 3, 2], [6], 1),
            refused("Times", [2, 3], [3], 0),
            refused("Times", [2, 3], [3], 3),
            refused("TransposeTimes", [3, 2, 2], [3], 1),
            refused("TransposeTimes", [2, 3], [3], 1),
        ]

    assert all(same_as_cntk(scenario))
