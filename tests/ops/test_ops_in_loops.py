from cntk_bridge import Variable
from tests.support.formulas import cases, short
from tests.support.scenarios import (
    SEQUENCE,
    Operand,
)
from tests.support.slopes import agree, slopes


@cases(
    softmax=lambda c, h: c.Softmax(c.ELU(h)),
    reductions=lambda c, h: c.Minus(c.Softplus(h), c.ReduceLogSum(h, c.Axis(0))),
    argmax=lambda c, h: c.ElementTimes(h, c.Plus(c.Hardmax(h), c.Argmin(h, c.Axis(0)))),
    splice=lambda c, h: c.Splice(
        [c.Slice(h, c.axes(0), [1], [0], [-1]), c.Slice(h, c.axes(0), [0], [1])], c.Axis(0)
    ),
    pad=lambda c, h: c.Pad(c.Slice(h, c.axes(0), [0], [3]), c.PaddingMode.REFLECTPAD, [1], [0]),
    transpose=lambda c, h: c.Reshape(c.Transpose(c.Reshape(h, [2, 2])), [4]),
    top_k=lambda c, h: c.TopK(h, 4).Outputs[0],
    cosine=lambda c, h: c.ElementTimes(h, c.CosineDistance(h, c.Exp(h))),
)
def test_gradients_through_a_recurrence(device, case):
    def formula(c, x):
        state = Variable.PlaceholderVariable([4], x.DynamicAxes)
        step = c.Tanh(case(c, c.Plus(x, c.PastValue(state))))
        return step.ReplacePlaceholder(step.Output)

    assert agree(slopes(short(formula), Operand([4], SEQUENCE), device=device, lengths=[3, 1, 2]))
