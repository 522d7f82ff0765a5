"""Values of sequences, dense and sparse, and their masks."""

import numpy as np
import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    NDArrayView,
    NDMask,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from tests.support.scenarios import evaluate, parameter, view

CPU = DeviceDescriptor.CPUDevice
RAGGED = [np.float32([1, 2, 3, 4]), np.float32([5, 6]), np.float32([7, 8, 9, 10, 11, 12])]
INDICES = [[2, 0], [1], [3, -1, 0]]
CSC = np.int32([0, 2, 2, 3]), np.int32([0, 3, 1]), np.float32([1, 2, 3])


def variable(api, shape, sparse=False):
    return api.Variable.InputVariable(shape, api.DataType.Float, "x", None, sparse)


def described(value):
    flags = value.DataType, value.StorageFormat, value.IsSparse, value.IsReadOnly
    return value.Shape, *flags, value.MaskedCount, value.Mask, value.DeepClone(False).Data


def lists(sequences):
    return [np.ravel(x).tolist() for x in sequences]


X = Variable.InputVariable([2], DataType.Float, "x")


def test_dense(same_as_cntk):
    def scenario(api, device):
        make = api.Value
        values = [
            make.CreateSequence([2], RAGGED[0], device).DeepClone(False),  # CNTK's is always read-only
            make.CreateSequence([2, 1], RAGGED[0], False, device, True),
            make.CreateSequence([], np.arange(3.0), True, device, True),
            make.CreateBatchOfSequences([2], RAGGED, device),
            make.CreateBatchOfSequences([2], RAGGED, [False, True, False], device, True),
            make.CreateBatchOfSequences([1, 2], [RAGGED[0]] * 2, [True, True], device),
            make.CreateBatchOfSequences([2], [RAGGED[0]] * 2, [True, False], device),
            make.Create([2], RAGGED, [], device, dataType=api.DataType.Double),
        ]
        return [*map(described, values), values[3].GetDenseData(variable(api, [2]))]

    same_as_cntk(scenario, tolerance=0)


def test_one_hot(same_as_cntk):
    def scenario(api, device):
        make = api.Value
        values = [
            make.CreateBatch(4, [3, 0, -1], device),
            make.CreateSequence(4, [3, 0], device, True),
            make.CreateSequence(4, [3, 0], False, device, dataType=api.DataType.Double),
            make.CreateBatchOfSequences(4, INDICES, device),
            make.CreateBatchOfSequences(4, INDICES, [True, False, True], device),
            make.Create(4, INDICES, [], device),
            make.Create([4, 2], [np.int32([1, 2, 3, 0]), np.int32([0, 1])], [], device),
        ]
        return [*map(described, values), values[3].GetDenseData(variable(api, [4], True))]

    same_as_cntk(scenario, tolerance=0)


def test_compressed_columns(same_as_cntk):
    def scenario(api, device):
        unsorted = api.NDArrayView([4, 3], CSC[0], np.int32([3, 0, 1]), CSC[2], device)
        values = [
            api.Value.CreateSequence(4, 3, *CSC, device),
            api.Value.CreateSequence([4], 3, *CSC, False, device, True),
            api.Value(api.NDArrayView([4, 1, 3], *CSC, device)),
            api.Value(unsorted),
        ]
        return [*map(described, values)]

    same_as_cntk(scenario, tolerance=0)


def test_from_views(same_as_cntk):
    def scenario(api, device):
        dense = [view(api, device, [2, len(x) // 2], x) for x in RAGGED] + [view(api, device, [2], [0, 1])]
        numbers = [view(api, device, [len(x)], x) for x in RAGGED]
        one = api.NDArrayView([4, 1], np.int32([0, 1]), np.int32([2]), np.float32([7]), device)
        values = [
            api.Value.Create([2], dense, device),
            api.Value.Create([2], dense[:2], [False, True], device, True),
            api.Value.Create([1], numbers, device),
            api.Value.Create([4], [one, api.NDArrayView([4, 3], *CSC, device)], device),
            api.Value.Create([2], dense[:1], device),
            api.Value.Create([2], dense[:1], [False], device),
            api.Value.Create([2], dense[:1], [], device, False, True),
        ]
        dense[0].SetValue(9.0)  # only a single view is shared, and only if no copy is asked for
        return [*map(described, values)]

    same_as_cntk(scenario, tolerance=0)


def test_masks(same_as_cntk):
    def scenario(api, device):
        mask = api.NDMask([3, 2])
        states, alias, clone = [np.array(mask)], mask.Alias(), mask.DeepClone()
        mask.MarkSequenceBegin([0, 1])
        states.append(np.array(mask))
        mask.MarkSequenceBegin([0, 0])
        mask.InvalidateSection([1, 0], [-1, 1])
        value = api.Value(view(api, device, [2, 3, 2], range(12)), mask)
        states += [np.array(alias), np.array(clone), mask.Shape, mask.MaskedCount]
        states.append(value.GetDenseData(variable(api, [2])))
        clone.CopyFrom(mask)
        mask.Clear()
        mask.MarkSequenceBegin([0, 0], [1, 2])
        return [*states, clone, mask, value.MaskedCount, value.GetDenseData(variable(api, [2]))]

    same_as_cntk(scenario, tolerance=0)


def test_sparse_views(same_as_cntk):
    def scenario(api, device):
        sparse, dense = api.NDArrayView([4, 3], *CSC, device), view(api, device, [4, 3], np.arange(12) % 3)
        empty = api.NDArrayView(api.DataType.Float, api.StorageFormat.SparseCSC, [4, 3], device)
        empty.CopyFrom(dense)
        dense.CopyFrom(sparse)
        views = [
            empty,
            dense,
            sparse.DeepClone(),
            sparse.AsShape([4, 1, 3]),
            sparse.SliceView([0, 1], [4, 2]),
        ]
        return [(x.Shape, x.StorageFormat, x) for x in views]

    same_as_cntk(scenario, tolerance=0)


def test_random_normal_draws_as_the_initializer_does(from_cntk, device):
    def scenario(api, device):
        initializer = api.CNTKLib.NormalInitializer(0.25, 1, 0, 7)
        return api.Parameter([3, 5], api.DataType.Float, initializer, device).Value()

    drawn = NDArrayView.RandomNormal([3, 5], 1.5, 0.25, 7, device)
    np.testing.assert_allclose(drawn, from_cntk(scenario) + 1.5, rtol=1e-6)


def test_feeding(same_as_cntk):
    def scenario(api, device):
        def product(value, sparse):
            x = variable(api, [4], sparse)
            return evaluate(api.CNTKLib.Times(parameter(api, device, [3, 4]), x), {x: value}, device)

        mask = api.NDMask([2, 2])
        mask.MarkSequenceBegin([0, 0], [1, 2])
        mask.InvalidateSection([1, 0], [1, 1])
        return [
            product(api.Value.CreateBatchOfSequences(4, INDICES, device), True),
            product(api.Value.CreateBatch(4, [1, 3], device), True),
            product(api.Value.CreateSequence(4, 3, *CSC, device), True),
            product(api.Value.CreateBatchOfSequences([4], [RAGGED[0], np.tile(RAGGED[0], 2)], device), False),
            product(api.Value(view(api, device, [4, 2, 2], range(16)), mask), False),
        ]

    same_as_cntk(scenario)


def test_writes_to_the_data_and_the_mask_are_fed(device):
    value, twice = Value.CreateBatchOfSequences([2], RAGGED, device), CNTKLib.Plus(X, X)
    assert lists(evaluate(twice, {X: value}, device)) == lists(2 * x for x in RAGGED)
    value.Data.SliceView([0, 0, 1], [2]).SetValue(1)
    value.Mask.InvalidateSection([1, 2], [-1])
    assert lists(evaluate(twice, {X: value}, device)) == [[2, 4, 6, 8], [2, 2], [14, 16]]


def test_evaluate_overwrites_a_value_with_other_lengths(device):
    twice = CNTKLib.Plus(X, X)
    output = Value(NDArrayView(DataType.Float, [2, 3, 3], device))
    for sequences in RAGGED, RAGGED[::-1], [RAGGED[2]] * 3:
        value = Value.CreateBatchOfSequences([2], sequences, device)
        twice.Evaluate({X: value}, {twice.Output: output}, device)
        assert lists(output.GetDenseData(twice)) == lists(2 * x for x in sequences)
        assert [x.Begin for x in output.Layout.Sequences] == [0, 0, 0]


def test_a_clone_is_its_own_and_an_alias_is_not(device):
    value = Value.CreateBatchOfSequences([2], RAGGED, device)
    early, alias, late = value.DeepClone(), value.Alias(), value.DeepClone()
    value.CopyFrom(Value.CreateBatchOfSequences([2], RAGGED[::-1], device))
    assert lists(alias.GetDenseData(X)) == lists(RAGGED[::-1])
    assert lists(early.GetDenseData(X)) == lists(late.GetDenseData(X)) == lists(RAGGED)


def test_data_is_copied_in_and_out(device):
    block = np.ones((2, 3, 2), np.float32)
    values = [Value.CreateBatchOfSequences([2], x, device) for x in (block, list(block), iter(block))]
    block[:] = 0
    for value in values:
        value.GetDenseData(X)[0][:] = 0
        assert lists(value.GetDenseData(X)) == [[1] * 6] * 2


def test_arrays_on_a_gpu(device):
    if device is CPU:
        pytest.skip("needs a GPU")
    import cupy

    class Tensor:
        """Like PyTorch's, whose size is no number."""

        def __init__(self, data):
            self._array = cupy.asarray(data)
            self.__cuda_array_interface__ = self._array.__cuda_array_interface__

        def __array__(self, dtype=None, copy=None):  # the simulated CuPy reads it through this
            return self._array.get()

    for target in CPU, device:
        value = Value.CreateBatchOfSequences([2], [*map(cupy.asarray, RAGGED)], target)
        assert lists(value.GetDenseData(X)) == lists(RAGGED)
        assert lists(Value.CreateBatch([2], Tensor(RAGGED[0]), target).GetDenseData(X)) == [[1, 2], [3, 4]]


def test_indices_and_columns_come_back(device):
    x = Variable.InputVariable([4], DataType.Float)
    sparse = Value.CreateBatchOfSequences(4, [[2, 0], [1], [3, Value.OneHotSkip, 0]], device)
    dense, filled = Value.CreateBatchOfSequences([4], sparse.GetDenseData(x), device), [None]
    dense.CopyVariableValueTo(x, filled)
    assert lists(sparse.GetOneHotData(x)) == lists(dense.GetOneHotData(x)) == lists(filled) == INDICES
    sparse.CopyVariableValueTo(x, filled, dataType=DataType.Float)
    assert lists(filled) == lists(dense.GetDenseData(x))
    sparse = Value.CreateSequence(4, 3, *CSC, device)
    for value in sparse, Value.CreateSequence([4], np.array(sparse), device):
        assert lists(value.GetSparseData(x)) == [[3], *lists(CSC), [3]]


def test_repeated_rows_are_summed():
    assert lists(np.array(NDArrayView([3, 1], [0, 3], [2, 0, 2], [1, 2, 4], CPU))) == [[2, 0, 5]]


def test_parts_of_a_sparse_view_share_it(device):
    sparse = NDArrayView([4, 3], *CSC, device)
    expected = np.array(sparse).ravel()
    part = sparse.AsShape([6, 2]).SliceView([1, 1], [4])
    assert np.array(part).tolist() == expected[7:11].tolist()
    part.CopyFrom(NDArrayView([4], [5, 0, 0, 6], device))
    expected[7:11] = 5, 0, 0, 6
    assert np.array(sparse).ravel().tolist() == expected.tolist()


def test_a_parameter_made_from_a_sparse_view_trains(device):
    sparse = NDArrayView([1, 2], [0, 0, 1], [0], [3], CPU)
    sparse.ChangeDevice(device)
    w = Parameter(sparse)
    loss, rate = CNTKLib.Times(w, X), TrainingParameterScheduleDouble(1, 1)
    trainer = CNTKLib.CreateTrainer(loss, loss, [CNTKLib.SGDLearner([w], rate)])
    trainer.TrainMinibatch({X: Value.CreateBatch([2], [1, 2], device)}, False, device)
    assert lists([w.Value(), sparse]) == [[-1, 1], [-1, 1]]
    assert (sparse.IsSparse, sparse.Device) == (False, device)


def masked(*invalid, shape=(3, 2)):
    mask = NDMask(shape)
    mask.InvalidateSection(invalid, [1])
    return Value(NDArrayView(DataType.Float, [2, 3, 2], CPU), mask)


def columns(starts, rows, values=(1, 2)):
    return Value.CreateSequence(3, 2, starts, rows, values, CPU)


many, create = Value.CreateBatchOfSequences, Value.Create
DENSE, SPARSE = NDArrayView([4, 3], range(12), CPU), NDArrayView([4, 3], *CSC, CPU)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: many([4], RAGGED, CPU), ValueError, r"Sequence 1 has 2 elements.*\[4\]"),
        (lambda: many([2], [[1, 2], []], CPU), ValueError, "Sequence 1 is empty"),
        (lambda: many(2, [[1], []], CPU), ValueError, "Sequence 1 is empty"),
        (lambda: many([2], [], CPU), ValueError, "at least one sequence"),
        (lambda: many([2], None, CPU), TypeError, "list of sequences, not None"),
        (lambda: many([2], [[1, 2], None], CPU), TypeError, "Sequence 1 must be.*None"),
        (lambda: many([2], [[1, None]], CPU), TypeError, "real numbers"),
        (lambda: many([2], [[[1, 2], [3]]], CPU), ValueError, "Sequence 0 cannot be read"),
        (lambda: many([2], [1, 2], CPU), TypeError, "Sequence 0 must be"),
        (lambda: many([2], np.ones(2), CPU), TypeError, "list of sequences"),
        (lambda: many([0], RAGGED, CPU), ValueError, "no elements"),
        (lambda: many([2], RAGGED), TypeError, "needs a device"),
        (lambda: many([2], RAGGED, CPU, flags=[]), TypeError, "does not take 'flags'"),
        (lambda: many([2], RAGGED, [True], CPU), ValueError, "1 sequence start flags for 3"),
        (lambda: many([2], RAGGED, None, CPU), TypeError, "start flags"),
        (lambda: many([2], RAGGED, ["a"] * 3, CPU), TypeError, "true or false"),
        (lambda: Value.CreateSequence([2], [], CPU), ValueError, "empty"),
        (lambda: Value.CreateSequence([2], [1, 2], [True], CPU), TypeError, "true or false"),
        (lambda: Value.CreateBatch(3, [0, 3], CPU), ValueError, "index 3, at 1, is not within 0 to 2"),
        (lambda: Value.CreateBatch(3, np.int32([-2]), CPU), ValueError, "index -2"),
        (lambda: Value.CreateBatch(3, [-2], CPU), ValueError, "index -2"),
        (lambda: Value.CreateBatch(3, [2**32 + 1], CPU), ValueError, "index 4294967297"),
        (lambda: Value.CreateBatch(3, [0.5], CPU), TypeError, "whole numbers"),
        (lambda: Value.CreateBatch(3, [], CPU), ValueError, "empty"),
        (lambda: Value.CreateBatch(0, [0], CPU), ValueError, "dimension"),
        (lambda: create([3, 2], [[0, 1, 2]], CPU), ValueError, "3 indices"),
        (lambda: columns([0, 2], [0, 1]), ValueError, "need 3 colStarts"),
        (lambda: columns([0, 3, 2], [0, 1]), ValueError, "must not decrease"),
        (lambda: columns([0, 1, 3], [0, 1]), ValueError, "from 0 to 3"),
        (lambda: columns([0, 1, 2], [0]), ValueError, "1 rowIndices, but 2"),
        (lambda: columns([0, 1, 2], [0, 3]), ValueError, "row index 3, in column 1"),
        (lambda: columns([0, 1, 2], [-1, 0]), ValueError, "row index -1"),
        (lambda: columns(None, [0, 1]), TypeError, "colStarts"),
        (lambda: NDArrayView([4, 3], *CSC, 4, CPU), ValueError, "numNonZeroValues is 4"),
        (lambda: SPARSE.SetValue(1), ValueError, "is sparse"),
        (lambda: create([4], [DENSE, SPARSE], CPU), ValueError, "Sequence 1 is SparseCSC"),
        (lambda: create([4], [DENSE, None], CPU), TypeError, "Sequence 1 must be an NDArrayView"),
        (lambda: create([3], [DENSE], CPU), ValueError, r"\[4 x 3\].*\[3\]"),
        (lambda: masked(0, 0, shape=(2, 3)), ValueError, "does not end in the mask's shape"),
        (lambda: masked(3, 0), ValueError, "not within the mask"),
        (lambda: masked(0, 1).GetDenseData(X), ValueError, "first step of sequence 1"),
        (lambda: masked(1, 1).GetDenseData(X), ValueError, "hole in sequence 1"),
        (lambda: masked(1, shape=[2]).GetDenseData(X), ValueError, r"steps and sequences are \[2\]"),
        (lambda: NDMask([1, 2, 3]), ValueError, "at most two axes"),
        (
            lambda: many([2], RAGGED, CPU).GetOneHotData(X),
            ValueError,
            "Sample 0 of sequence 0 is not one-hot",
        ),
        (lambda: many([2], RAGGED, CPU).GetSparseData(X), ValueError, "one sequence, not of 3"),
        (lambda: many([2], RAGGED, CPU, True).CopyFrom(many([2], RAGGED, CPU)), ValueError, "read-only"),
        (lambda: many([2], RAGGED, CPU).CopyFrom(many([2], RAGGED[:2], CPU)), ValueError, "shape"),
        (
            lambda: many([2], RAGGED, CPU).GetDenseData(Variable.InputVariable([2, 3], DataType.Float)),
            ValueError,
            r"steps and sequences are \[3 x 3\]",
        ),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()
