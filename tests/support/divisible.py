"""Small training jobs whose result must not depend on how their minibatches are split up."""

import numpy as np

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, Constant, DataType, Parameter, Value, Variable
from tests.support.learners import learner

lib, DOUBLE = CNTKLib, DataType.Double
plus, times = lib.Plus, lib.ElementTimes
WORDS = 23


class Job:
    """`build` takes the job, and gives a loss and a metric. Equal arguments give equal jobs."""

    def __init__(self, build, device, rule="Momentum", options=(), seed=0, wrap=lambda x: x):
        self.device = device
        self.constants = []
        self.continuing = False  # whether some sequences go on in the next minibatch
        self._random = np.random.RandomState(seed)
        self._feeds = {}
        self._last_size = 0
        self.loss, metric = build(self)
        self.learner = wrap(learner(cntk_bridge, rule, self.loss.Parameters(), options))
        self.trainer = lib.CreateTrainer(None, self.loss, metric, [self.learner])

    def weights(self, *shape):
        initializer = lib.UniformInitializer(0.5, self._random.randint(1 << 30))
        return Parameter(shape, DOUBLE, initializer, self.device)

    def constant(self, shape, value):
        self.constants.append(Constant(shape, DOUBLE, value, self.device))
        return self.constants[-1]

    def input(self, *shape, axes="batch", kind="dense"):
        """`axes`: batch, ragged, other (ragged, with lengths of its own), one (a single sequence) or none."""
        batch = Axis.DefaultBatchAxis()
        special = {"batch": [batch], "none": [], "other": [Axis("other"), batch]}
        dynamic = special.get(axes, [Axis.DefaultDynamicAxis(), batch])
        x = Variable.InputVariable(shape, DOUBLE, "", dynamic, kind == "one-hot")
        self._feeds[x] = axes, kind
        return x

    def minibatch(self, step, size):
        random = np.random.RandomState(step)
        batch = {}
        lengths = {"batch": [1] * size, "one": [size], "none": [1]}
        lengths |= {name: random.randint(1, 6, size) for name in ("ragged", "other")}
        starts = [not (self.continuing and i < self._last_size and i % 3 != 1) for i in range(size)]
        for x, (axes, kind) in self._feeds.items():
            shape = [n if n > 0 else 3 for n in x.Shape]
            if kind == "one-hot":
                shape, data = WORDS, [random.randint(WORDS, size=n) for n in lengths[axes]]
            elif kind == "index":
                data = [random.randint(WORDS, size=n).astype(float) for n in lengths[axes]]
            else:
                data = [random.rand(n * int(np.prod(shape))) for n in lengths[axes]]
            flags = starts if axes == "ragged" else []
            batch[x] = Value.CreateBatchOfSequences(shape, data, flags, self.device, dataType=DOUBLE)
        return batch

    def run(self, sizes, first=0, train=None):
        """All that can be seen after a minibatch of each size, as one array."""
        trainer, seen = self.trainer, []
        for step, size in enumerate(sizes, first):
            assert (train or trainer.TrainGlobalMinibatch)(self.minibatch(step, size), False, self.device)
            self._last_size = size
            seen += trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchEvaluationAverage()
            seen += trainer.PreviousMinibatchSampleCount(), trainer.TotalNumberOfSamplesSeen()
        return np.concatenate([seen, self.state()])

    def state(self):
        return np.concatenate([np.ravel(x.Value()) for x in [*self.loss.Parameters(), *self.constants]])


def _error(job, x):
    return lib.SquaredError(lib.Times(job.weights(1, x.Shape[0]), x), job.constant([1], 1.0))


def dropout(job):
    x, labels = job.input(3), job.input(2)
    hidden = lib.Dropout(lib.Tanh(lib.Times(job.weights(9, 3), x)), 0.4, job._random.randint(1000))
    scores = plus(lib.Times(job.weights(2, 9), hidden), lib.UniformRandomLike(labels, 0, 1, 5))
    return lib.CrossEntropyWithSoftmax(scores, labels), lib.ClassificationError(scores, labels)


def tables(job):
    """As in the GloVe program, the minibatch is one sequence. One table is looked up twice."""
    words, contexts = (job.input(WORDS, axes="one", kind="one-hot") for _ in range(2))
    undeclared = lib.OneHotOp(job.input(1, axes="one", kind="index"), WORDS, False, Axis(0))
    table = job.weights(8, WORDS)
    product = lib.ReduceSum(times(lib.Times(table, words), lib.Times(table, contexts)), Axis(0))
    loss = lib.Square(
        lib.Minus(plus(product, lib.Times(job.weights(1, WORDS), undeclared)), job.input(1, axes="one"))
    )
    return loss, loss


def mean_with_penalty(job):
    """A mean over the batch, a term without samples, and a metric that is not linear in its sum."""
    w, x = job.weights(1, 3), job.input(3, axes="ragged")
    mean = lib.ReduceMean(lib.Square(lib.Times(w, x)), Axis.AllAxes())
    penalty = lib.ReduceSum(times(lib.Square(w), job.input(1, axes="none")), Axis.AllStaticAxes())
    return plus(times(job.weights(1), mean), penalty), lib.Sqrt(mean)


def weighted(job):
    chance = lib.Sigmoid(lib.Times(job.weights(1, 3), job.input(3)))
    loss = lib.WeightedBinaryCrossEntropy(chance, job.input(1), job.input(1))
    return loss, loss


def assignments(job):
    x = job.input(3)
    steps, seen, kept = (job.constant(shape, 0.0) for shape in ([], [3], [1]))
    counted = lib.Assign(steps, steps + job.constant([], 1.0))
    summed = lib.Assign(seen, plus(seen, lib.ReduceMean(x, Axis.DefaultBatchAxis())))
    return times(_error(job, x), counted), times(summed, lib.Assign(kept, job.input(1, axes="none")))


def _recurrence(job, x):
    state = Variable.PlaceholderVariable([3], x.DynamicAxes)
    hidden = lib.Tanh(plus(lib.Times(job.weights(3, 3), lib.PastValue(state)), x))
    return hidden.ReplacePlaceholders({state: hidden.Output}).Output


def truncated(job):
    """Sequences go on in the next minibatch, where their lengths put them in other micro-batches."""
    job.continuing = True
    hidden = lib.Dropout(_recurrence(job, job.input(3, axes="ragged")), 0.3, 1).Output
    return _error(job, hidden), lib.SequenceLast(hidden)


def selected(job):
    """The data decides which steps remain, and they are then dropped out."""
    x = job.input(3, axes="ragged")
    chosen = lib.Greater(plus(job.input(1, axes="ragged"), lib.SequenceIsFirst(x)), job.constant([], 0.6))
    kept = lib.Dropout(lib.SequenceGather(x, chosen), 0.3, 2)
    loss = _error(job, plus(kept, lib.SequenceReduceSum(job.input(3, axes="other"))).Output)
    return loss, loss


def padded(job):
    """The padding shows in the result, so every micro-batch must have as much of it as the whole."""
    steps = lib.SequenceUnpack(job.weights(3) * job.input(3, axes="ragged"), 0.5, True)
    loss = lib.Square(lib.ReduceMean(steps, Axis(1)))
    return loss, lib.ReduceMean(steps, Axis.AllAxes())


def inferred(job):
    """No shape is known before the first minibatch."""
    unknown = cntk_bridge.NDShape.InferredDimension
    loss = lib.Square(lib.Times(job.weights(2, unknown), job.input(unknown)))
    return loss, loss


def normalized(job, spatial=True):
    x = job.input(2, 2, 3)
    size = 3 if spatial else 12
    running = [job.constant(shape, value) for shape, value in [([size], 0.0), ([size], 1.0), ([], 0.0)]]
    y = lib.BatchNormalization(x, job.weights(size), job.weights(size), *running, spatial, 20.0)
    loss = lib.Square(lib.Minus(lib.Tanh(y), x))
    return loss, loss


JOBS = [dropout, tables, mean_with_penalty, weighted, assignments, truncated, selected, padded, inferred]
