import numpy as np
import pytest
from scipy import sparse

from cntk_bridge import ArrayMinibatchSource, CNTKLib, DataType, DeviceDescriptor, NDArrayView, Value
from tests.support.reading import drain, numbers_of, sequences, text_source

CPU = DeviceDescriptor.CPUDevice


def test_rows_of_arrays_stay_together_and_are_copied():
    images, labels = np.arange(60, dtype=np.float32).reshape(10, 2, 3), [*range(10)]
    source = ArrayMinibatchSource({"x": images, "y": labels, "z": np.ones(10)}, 1)
    images[:] = 0
    assert [tuple(source.StreamInfo(x).m_sampleLayout) for x in "xy"] == [(3, 2), (1,)]
    assert [source.StreamInfo(x).m_elementType for x in "yz"] == [DataType.Float, DataType.Double]
    minibatch = source.GetNextMinibatch(10)
    order = [int(y) for (y,) in sequences(minibatch, "y")]
    assert sorted(order) == labels != order
    assert sequences(minibatch, "x") == [[*range(6 * y, 6 * y + 6)] for y in order]


def test_sequences_come_as_from_a_file(corpus):
    rows = [np.full((n, 1), i) for i, n in enumerate([3, 1, 4, 1, 5, 2])]
    path = corpus("".join(f"{i} |x {i}\n" * len(x) for i, x in enumerate(rows)))
    for steps in (0, 2):
        from_file = text_source(path, [("x", 1)], True, sweeps=2, randomizationSeed=3, truncationLength=steps)
        from_arrays = ArrayMinibatchSource({"x": rows}, 2, seed=3, truncationLength=steps)
        assert drain(from_arrays, "x", 6) == drain(from_file, "x", 6)


def test_sparse_and_one_hot_streams():
    matrix = np.float32([[0, 2, 0], [0, 0, 0], [1, 0, 3]])
    words = Value.CreateBatchOfSequences(3, [[2, 0], [1], [0, 0, 1]], CPU)
    grids = Value.Create([2, 2], [[0, 1], [1, 1], [1, 0]], CPU)
    streams = {"m": sparse.csr_array(matrix), "w": words, "g": grids}
    source = ArrayMinibatchSource(streams, 1, False, sizeStream="m")
    source.GetNextMinibatch(1)
    minibatch = source.GetNextMinibatch(2)
    assert all(x.data.IsSparse for x in minibatch.values())
    assert sequences(minibatch, "m") == matrix[1:].tolist()
    assert sequences(minibatch, "w") == [[0, 1, 0], [1, 0, 0, 1, 0, 0, 0, 1, 0]]
    assert sequences(minibatch, "g") == [[0, 1, 0, 1], [0, 1, 1, 0]]


def test_a_large_sparse_matrix_is_shuffled_with_its_labels():
    matrix = sparse.random_array((1500, 6), density=0.3, rng=0).toarray()
    minibatch = ArrayMinibatchSource({"x": sparse.csr_array(matrix), "y": range(1500)}).GetNextMinibatch(1500)
    assert sequences(minibatch, "x") == [matrix[int(y)].tolist() for (y,) in sequences(minibatch, "y")]


def test_a_value_is_copied():
    value = Value.CreateBatch([1], [1, 2], CPU)
    source = ArrayMinibatchSource({"x": value}, 1, False)
    value.Data.SetValue(0)
    assert numbers_of(source, "x").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'x' has 2, 'y' has 1"),
        ({}, "at least one stream"),
        ({"x": [np.ones((1, 2)), np.ones((2, 1))]}, "different shapes"),
        ({"x": []}, "empty"),
    ],
)
def test_bad_streams_are_refused(streams, message):
    with pytest.raises(ValueError, match=message):
        ArrayMinibatchSource(streams)


def test_moments_of_an_endless_source_cover_one_sweep_and_leave_its_position():
    random = np.random.default_rng(0)
    dense = random.normal(1e6, 1, (3000, 900))  # several minibatches, and a mean that hides the variance
    thin = random.normal(size=(3000, 4)) * (random.random((3000, 4)) < 0.3)
    source = ArrayMinibatchSource({"d": dense, "s": sparse.csr_array(thin)})
    mine = NDArrayView([4], np.zeros(4), CPU)
    results = {source.StreamInfo("d"): None, source.StreamInfo("s"): (mine, None)}
    CNTKLib.ComputeInputPerDimMeansAndInvStdDevs(source, results)
    for data, views in zip((dense, thin), results.values(), strict=True):
        np.testing.assert_allclose(views, [data.mean(0), 1 / data.std(0)], 1e-7)
    assert results[source.StreamInfo("s")][0] is mine
    assert source.GetCheckpointState()["minibatchSourcePosition"] == 0
