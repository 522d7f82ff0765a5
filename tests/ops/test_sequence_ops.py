import pytest

from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation

RAGGED = (4, 1, 7, 2, 7)
LONG = (4, 5, 7, 4, 9)


def of_a_sequence(build, shape, *others, lengths=RAGGED, **options):
    """The operand is a product, so that its gradient, which is summed over the steps, tells them apart."""

    def scaled(api, x, scale, *rest):
        return build(api, api.CNTKLib.ElementTimes(x, scale).Output, *rest)

    operands = Operand(shape, SEQUENCE), Operand(shape, SEQUENCE, gradient=False), *others
    return operation(scaled, *operands, lengths=lengths, **options)


@pytest.mark.parametrize("shape", [[], [3], [5, 2]], ids=str)
@pytest.mark.parametrize("name", ["First", "Last", "ReduceSum", "ReduceMax", "Softmax"])
def test_functions_of_one_sequence(same_as_cntk, name, shape):
    def build(api, x):
        return getattr(api.CNTKLib, f"Sequence{name}")(x)

    same_as_cntk(of_a_sequence(build, shape))


@pytest.mark.parametrize(
    ("begin", "end"),
    [(0, 3), (1, 3), (2, 3), (1, 0), (1, -1), (0, -2), (-2, 0), (-3, -1), (-2, -1), (3, 6), (0, 0)],
)
def test_slices(same_as_cntk, begin, end):
    def build(api, x):
        return api.CNTKLib.SequenceSlice(x, begin, end)

    same_as_cntk(of_a_sequence(build, [3], lengths=LONG))


@pytest.mark.parametrize("axes", [STATIC, BATCH, SEQUENCE])
@pytest.mark.parametrize("name", ["SequenceBroadcastAs", "ReconcileDynamicAxes"])
def test_broadcasting(same_as_cntk, name, axes):
    def build(api, x, like):
        return getattr(api.CNTKLib, name)(x, like)

    same_as_cntk(
        operation(build, Operand([2, 3], axes), Operand([4], SEQUENCE, gradient=False), lengths=RAGGED)
    )
