import pytest

from cntk_bridge import NDShape


def test_parts_and_sizes():
    shape = NDShape.CreateNDShape([2, 3, 4])
    assert (shape.Rank, shape.TotalSize, shape.Dimensions) == (3, 24, [2, 3, 4])
    assert shape.SubShape(1).AppendShape(shape.SubShape(0, 1)) == (3, 4, 2)
    assert NDShape(2, 5) == (5, 5)
    assert (NDShape().IsScalar(), NDShape().TotalSize) == (True, 1)
    assert [NDShape(x).IsScalar() for x in ([1], [2], [1, 1])] == [True, False, False]


def test_text_and_open_dimensions():
    assert [NDShape(x).AsString() for x in ([], [3, -1, -3])] == ["[]", "[3 x ? x *]"]
    inferred, free = NDShape([2, -1]), NDShape([-3])
    assert (inferred.HasInferredDimension, inferred.HasFreeDimension) == (True, False)
    assert (free.HasInferredDimension, free.HasUnboundDimension) == (False, True)
    assert NDShape.Unknown().IsUnknown


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: NDShape([2.5]), TypeError, "whole number, not 2.5"),
        (lambda: NDShape([-7]), ValueError, "-7 is not a valid"),
        (lambda: NDShape(-1), ValueError, "-1 axes"),
        (lambda: NDShape([True]), TypeError, "whole number, not True"),
        (lambda: NDShape({2: 3}), TypeError, "shape is a list"),
        (lambda: NDShape(""), TypeError, "shape is a list"),
        (lambda: NDShape([2], 3), TypeError, "alone, without 3"),
        (lambda: NDShape.CreateNDShape(2), TypeError, "shape is a list"),
        (lambda: NDShape(None), TypeError, "shape is a list"),
        (lambda: NDShape([2, -1]).TotalSize, RuntimeError, r"\[2 x \?\] is not known"),
        (lambda: NDShape([2]).SubShape(0, 2), ValueError, "not within"),
    ],
)
def test_bad_shapes(action, error, message):
    with pytest.raises(error, match=message):
        action()
