import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib
from tests.support.formulas import cases, fixed, scenario_of, short, variable
from tests.support.scenarios import (
    SEQUENCE,
    STATIC,
    Operand,
)
from tests.support.slopes import agree, slopes

HOT = [0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1]
LABELS = fixed([4], HOT)


@cases(
    squared_error=(lambda c, *x: c.SquaredError(*x), Operand([3, 2], SEQUENCE), Operand([3], SEQUENCE)),
    cross_entropy=(lambda c, *x: c.CrossEntropyWithSoftmax(*x), Operand([4], low=-200, high=200), LABELS),
    soft_labels=(
        lambda c, *x: c.CrossEntropyWithSoftmax(*x),
        Operand([19, 1], SEQUENCE),
        Operand([19, 1], SEQUENCE),
    ),
    cross_entropy_along_axis=(lambda c, *x: c.CrossEntropyWithSoftmax(*x, c.Axis(1)), [2, 4], [2, 4]),
    binary=(
        lambda c, *x: c.BinaryCrossEntropy(*x),
        Operand([3, 2], low=0, high=1),
        Operand([3, 2], low=0, high=1),
    ),
    binary_when_sure=(
        lambda c, *x: c.BinaryCrossEntropy(*x),
        Operand([4], data=[0, 0, 1, 1]),
        fixed([4], [0, 1]),
    ),
    weighted=(
        lambda c, *x: c.WeightedBinaryCrossEntropy(*x),
        Operand([1], low=0.1, high=0.9),
        fixed([1], [0, 1, 1]),
        fixed([1], low=0.5),
    ),
    error=(lambda c, *x: c.ClassificationError(*x), fixed([4]), LABELS),
    error_on_ties=(lambda c, *x: c.ClassificationError(*x, "error"), fixed([4], [1]), LABELS),
    error_along_axis=(
        lambda c, *x: c.ClassificationError(*x, c.Axis(1)),
        fixed([3, 2]),
        fixed([3, 2], [1, 0, 0, 0, 1, 1]),
    ),
    top_two=(
        lambda c, *x: c.ClassificationError(*x, 2),
        fixed([4], axes=SEQUENCE),
        fixed([4], HOT, SEQUENCE),
    ),
    top_three=(lambda c, *x: c.ClassificationError(*x, 3, c.Axis(0), "error"), fixed([4]), LABELS),
    cosine=(lambda c, *x: c.CosineDistance(*x), Operand([3, 2], SEQUENCE), Operand([3, 2], SEQUENCE)),
    cosine_of_zeros=(lambda c, *x: c.CosineDistance(*x), fixed([3], [0, 0, 0, 1, 2, 3]), fixed([3])),
    negative_samples=(lambda c, *x: c.CosineDistanceWithNegativeSamples(*x, 2, 4), [5], [5]),
)
def test_values_and_gradients(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


def test_a_classifier_in_double(same_as_cntk):
    def formula(c, w, x, labels):
        z = c.Times(w, c.Tanh(x))
        return c.Plus(c.CrossEntropyWithSoftmax(z, labels), c.BinaryCrossEntropy(c.Sigmoid(z), labels))

    same_as_cntk(scenario_of(formula, Operand([4, 3], STATIC), [3], LABELS, dtype=np.float64))


def test_sparse_labels(same_as_cntk):
    def formula(c, z, index):
        labels = c.OneHotOp(index, 37, True, c.Axis(0))
        return c.Combine([c.CrossEntropyWithSoftmax(z, labels), c.ClassificationError(z, labels)])

    same_as_cntk(scenario_of(formula, [37], fixed([], [36, 0, 8])))


def test_each_column_is_paired_with_its_own_label(device):
    def formula(c, z, labels):
        return c.Combine([c.CrossEntropyWithSoftmax(z, labels), c.ClassificationError(z, labels)])

    z = np.array([[0, 2, 1, 0], [0, 2, 1, 0], [0, 1, 2, 3]])
    answer = scenario_of(formula, Operand([4, 3], data=z), fixed([4, 3], HOT), lengths=[1])(
        cntk_bridge, device
    )
    losses, error = answer["outputs"]
    assert np.allclose(losses, np.log(np.exp(z).sum(1)) - [2, 0, 3])
    assert np.allclose(error, 1 / 3)


@cases(
    columns=(lambda c, *x: c.CrossEntropyWithSoftmax(*x), [4, 3], [4, 3]),
    cosine_with_a_parameter=(lambda c, *x: c.CosineDistance(*x), [3], Operand([3], STATIC)),
    negative_steps=(
        lambda c, *x: c.CosineDistanceWithNegativeSamples(*x, 1, 2),
        Operand([3], SEQUENCE),
        Operand([3], SEQUENCE),
    ),
    weighted_vectors=(
        lambda c, *x: c.WeightedBinaryCrossEntropy(*x),
        Operand([4], low=0.1, high=0.9),
        LABELS,
        fixed([4], [0.5, 1.5]),
    ),
)
def test_gradients_that_cntk_lacks(device, case):
    assert agree(slopes(short(case[0]), *case[1:], device=device))


@pytest.mark.parametrize(
    "name",
    [
        "SquaredError",
        "BinaryCrossEntropy",
        "CrossEntropyWithSoftmax",
        "ClassificationError",
        "CosineDistance",
    ],
)
def test_a_mismatch_names_the_loss_and_both_operands(name):
    with pytest.raises(ValueError, match=name[:3] + r".*'z'.*\[10\].*'labels'.*\[9\]"):
        getattr(CNTKLib, name)(variable([10], "z"), variable([9], "labels"))


@pytest.mark.parametrize("rest", [[0], [2, Axis(1)]], ids=str)
def test_a_bad_top_n(rest):
    with pytest.raises(ValueError, match=r"ClassificationError.*'z'.*topN"):
        CNTKLib.ClassificationError(variable([3, 3], "z"), variable([3, 3]), *rest)
