import itertools

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Variable
from tests.support.scenarios import SEQUENCE, Operand, evaluate, numbers, operation
from tests.support.sequences import RAGGED, batch, of_a_sequence

CLASSES, BLANK = 4, 3
# A digit begins a label, and a dash goes on with it.
SPOKEN = ["0-1--1-2-", "2", "1-0-", "0--0--2"]


def graph_of(texts):
    rows, label = [], 0
    for mark in "".join(texts):
        label = label if mark == "-" else int(mark)
        rows.append(np.eye(CLASSES)[label] * (1 if mark == "-" else 2))
    return np.array(rows)


def ctc(texts, delay, **options):
    def build(api, x, labels):
        return api.CNTKLib.ForwardBackward(api.CNTKLib.LabelsToGraph(labels), x, BLANK, delay)

    labels = Operand([CLASSES], SEQUENCE, graph_of(texts).ravel(), gradient=False)
    return of_a_sequence(build, [CLASSES], labels, lengths=[*map(len, texts)], **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ctc(same_as_cntk, dtype):
    same_as_cntk(ctc(SPOKEN, -1, dtype=dtype))


def test_ctc_with_more_states_than_a_team_has_threads(same_as_cntk):
    same_as_cntk(ctc(["0-1-2--2-" * 9, "1-"], -1, dtype=np.float64))


@pytest.mark.parametrize("text", ["0-1--1-2-", "0--0--2"])
def test_ctc_without_any_delay(same_as_cntk, text):
    same_as_cntk(ctc([text], 0))


def allowed(path, text, delay):
    """Whether a path spells the text, with no label and no blank later than the delay allows."""
    starts = [t for t, mark in enumerate(text) if mark != "-"]
    if [label for label, _ in itertools.groupby(path) if label != BLANK] != [int(text[t]) for t in starts]:
        return False
    limits, begun = [*(t + delay for t in starts[1:]), np.inf, np.inf], 0
    for t, (before, label) in enumerate(itertools.pairwise((BLANK, *path))):
        begun += label not in (BLANK, before)
        if delay >= 0 and (t >= limits[begun] if label == BLANK else t > limits[begun - 1]):
            return False
    return True


@pytest.mark.parametrize("delay", [-1, 1, 2])
def test_ctc_sums_all_alignments_of_each_sequence(device, delay):
    x, labels = (Variable.InputVariable([CLASSES], DataType.Float) for _ in range(2))
    texts = ["1-10--", "2", "02---"]
    scores = [numbers(len(text) * CLASSES, len(text)).reshape(-1, CLASSES) for text in texts]
    expected = 0
    for text, z in zip(texts, scores, strict=True):
        chances, paths = (
            np.exp(z) / np.exp(z).sum(1, keepdims=True),
            itertools.product(range(CLASSES), repeat=len(z)),
        )
        expected -= np.log(
            sum(chances[range(len(z)), path].prod() for path in paths if allowed(path, text, delay))
        )
    inputs = {x: batch(x, scores, device), labels: batch(labels, [graph_of([t]) for t in texts], device)}
    found = evaluate(CNTKLib.ForwardBackward(CNTKLib.LabelsToGraph(labels), x, BLANK, delay), inputs, device)
    np.testing.assert_allclose(found, [[expected]], rtol=1e-5)


def test_labels_that_cannot_be_aligned_cost_infinity_and_give_no_gradient(device):
    answer = ctc(["11"], -1)(cntk_bridge, device)
    assert answer["outputs"][0] == [np.inf]
    assert not answer["gradients"][0].any()


@pytest.mark.parametrize("penalties", [(1, 1, 1), (3, 1, 1), (1, 2, 0.5), (0, 0, 0), (1, 0, 1)], ids=str)
@pytest.mark.parametrize(("squash", "ignored"), [(False, []), (True, []), (False, [1]), (True, [0, 2])])
def test_edit_distance(same_as_cntk, penalties, squash, ignored):
    def build(api, x, y):
        return api.CNTKLib.EditDistanceError(x, y, *map(float, penalties), squash, ignored)

    tokens = Operand([CLASSES], SEQUENCE, gradient=False)
    same_as_cntk(operation(build, tokens, tokens, lengths=(*RAGGED, 90, 1, 20)))


def ranked(name, gains, groups, scores=None, scale=1.0):
    """The value, and the gradient for each score."""

    def scenario(api, device):
        lib, kind, count = api.CNTKLib, api.DataType.Float, len(gains)
        place, gain, group = (
            api.Variable.InputVariable([n], kind, "", [api.Axis.DefaultBatchAxis()]) for n in (count, 1, 1)
        )
        start = numbers(count) if scores is None else np.float32(scores)
        w = api.Parameter(api.NDArrayView([1, count], start, device))
        f = getattr(lib, name)(lib.Times(w, place), gain, group)
        given = {place: np.eye(count), gain: gains, group: groups}
        inputs = {
            x: api.Value.CreateBatch(x.Shape, np.float32(data).ravel(), device) for x, data in given.items()
        }
        answer = {"shape": f.Output.Shape, "value": evaluate(f, inputs, device)}
        if name == "LambdaRank":
            loss = f if scale == 1 else lib.ElementTimes(f, api.Constant.Scalar(kind, scale))
            learner = lib.SGDLearner([w], api.TrainingParameterScheduleDouble(1.0, 1))
            lib.CreateTrainer(loss, loss, [learner]).TrainMinibatch(inputs, False, device)
            answer["gradient"] = start - np.ravel(w.Value())
        return answer

    return scenario


GAINS, GROUPS = [31, 7, 3, 0, 0, 3, 0, 0, 7, 3, 1, 0], [4, 4, 4, 4, 4, 1, 2, 2, 4, 4, 4, 4]


@pytest.mark.parametrize("scores", [None, [1, 1, 0, 1, 0, 2, 3, 3, 0, 5, 5, 0]], ids=["distinct", "tied"])
@pytest.mark.parametrize("name", ["LambdaRank", "NDCGAt1"])
def test_ranking(same_as_cntk, name, scores):
    same_as_cntk(ranked(name, GAINS, GROUPS, scores))


@pytest.mark.parametrize("name", ["LambdaRank", "NDCGAt1"])
def test_gains_need_not_be_sorted_and_the_gradient_follows_a_factor(device, name):
    scores = numbers(len(GAINS))
    forwards = ranked(name, GAINS, GROUPS, scores)(cntk_bridge, device)
    backwards = ranked(name, GAINS[::-1], GROUPS[::-1], scores[::-1].copy(), 3.0)(cntk_bridge, device)
    np.testing.assert_allclose(backwards["value"], forwards["value"], rtol=1e-5)
    if name == "LambdaRank":
        np.testing.assert_allclose(backwards["gradient"][::-1], 3 * forwards["gradient"], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, y: CNTKLib.ForwardBackward(x, y, 0, -1), r"ForwardBackward.*same size.*'x'.*'y'"),
        (lambda x, y: CNTKLib.ForwardBackward(x, x, 3, -1), "not one of the classes"),
        (lambda x, y: CNTKLib.ForwardBackward(x, x, 2, -2), "delay constraint"),
        (lambda x, y: CNTKLib.EditDistanceError(x, y, 1, 1, 1, False, []), "same size"),
        (lambda x, y: CNTKLib.EditDistanceError(x, x, 1, np.nan, 1, False, []), "finite"),
        (lambda x, y: CNTKLib.LambdaRank(x, y, y), r"LambdaRank.*one number for each sample.*\[3\]"),
    ],
)
def test_bad_arguments_are_named(build, message):
    x, y = (Variable.InputVariable([n], DataType.Float, name) for n, name in [(3, "x"), (1, "y")])
    with pytest.raises(ValueError, match=message):
        build(x, y)


def test_lattices_are_refused():
    x = Variable.InputVariable([3], DataType.Float)
    with pytest.raises(NotImplementedError, match="LatticeSequenceWithSoftmax"):
        CNTKLib.LatticeSequenceWithSoftmax(x, x, x, x, *"abcde", 1, 0, False, False, 1, 1, 0, 0)
