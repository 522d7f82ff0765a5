"""The streams are not CNTK's, so they are checked by their distributions. Seeds are fixed."""

import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    Value,
    Variable,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.ops.random_generator import reseed
from tests.support.scenarios import evaluate, numbers, view

FLOAT, DOUBLE = DataType.Float, DataType.Double
erf = np.vectorize(math.erf)
# The arguments and the distribution function.
DISTRIBUTIONS = {
    "Uniform": ((-1, 3), lambda x: (x + 1) / 4),
    "Normal": ((2, 0.5), lambda x: (1 + erf((x - 2) / 0.5 / math.sqrt(2))) / 2),
    "Gumbel": ((1, 2), lambda x: np.exp(-np.exp((1 - x) / 2))),
}


def draw(function, device, samples=0):
    inputs = {
        x: Value.CreateBatch(x.Shape, np.ones(samples * x.Shape.TotalSize), device, dataType=x.DataType)
        for x in function.Arguments
    }
    return np.array(evaluate(function, inputs, device))


def uniform_like(width, seed):
    return CNTKLib.UniformRandomLike(Variable.InputVariable([width], FLOAT), seed=seed)


def assert_independent(first, second):
    """Uniform numbers fill an 8 x 8 grid evenly. Chi-squared, with 63 degrees, passes 125 once in 200,000."""
    counts = np.histogram2d(first.ravel(), second.ravel(), 8, [[0, 1], [0, 1]])[0]
    assert np.sum((counts - counts.mean()) ** 2) / counts.mean() < 125


def assert_near(counts, chances, trials):
    assert np.all(abs(counts - trials * chances) <= 4.5 * np.sqrt(trials * chances * (1 - chances)))


@pytest.mark.parametrize("kind", [FLOAT, DOUBLE])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(device, name, kind):
    arguments, cumulative = DISTRIBUTIONS[name]
    shaped = getattr(CNTKLib, f"{name}Random")([200, 100], kind, *arguments, 1)
    like = getattr(CNTKLib, f"{name}RandomLike")(Variable.InputVariable([10, 20], kind), *arguments, 2)
    for function in (shaped, like):
        values = np.sort(draw(function, device, 100).ravel())
        assert (values.size, values.dtype) == (20000, np.float32 if kind == FLOAT else np.float64)
        # Kolmogorov and Smirnov's statistic passes 2.2 once in 8,000.
        assert abs(cumulative(values) - np.linspace(0, 1, values.size)).max() * math.sqrt(values.size) < 2.2
        assert kind == FLOAT or len(set(values)) == values.size


@pytest.mark.parametrize("mean", [0, 0.3, 1])
def test_bernoulli(device, mean):
    like = CNTKLib.BernoulliRandomLike(Variable.InputVariable([100], FLOAT), mean, 2)
    for function in (CNTKLib.BernoulliRandom([10000], FLOAT, mean, 1), like):
        values = draw(function, device, 100)
        assert set(values.ravel()) <= {0, 1}
        assert_near(values.sum(), mean, 10000)


def test_steps_samples_elements_and_seeds_are_independent(device):
    functions = [uniform_like(128, seed) for seed in (0, 1, 2**32)]
    steps = [[draw(function, device, 128) for _ in range(3)] for function in functions]
    first = steps[0][0]
    for other in (*steps[0][1:], *steps[1], steps[2][0]):
        assert_independent(first, other)
    for x in (first, first.T):
        assert_independent(x[::2], x[1::2])
        assert_independent(x[:64], x[64:])
    assert_independent(first[:64, 64:], first[64:, :64].T)
    assert_independent(first[1:], steps[0][1][:-1])


def test_a_number_depends_only_on_seed_step_and_place(device):
    here, on_cpu = uniform_like(37, 5), uniform_like(37, 5)
    for small, large in [(3, 9), (1, 4)]:
        assert np.array_equal(
            draw(here, device, small), draw(on_cpu, DeviceDescriptor.CPUDevice, large)[:small]
        )


def test_a_new_seed_reaches_compiled_code(device):
    changed, other = uniform_like(8, 1), uniform_like(8, 2)
    assert not np.array_equal(draw(changed, device, 2), draw(other, device, 2))
    reseed(changed.node, 2)
    assert np.array_equal(draw(changed, device, 2), draw(other, device, 2))


def test_a_saved_model_goes_on_with_its_stream(device):
    function = uniform_like(8, 1)
    draw(function, device, 2)
    loaded = Function.Load(function.Save(), device)
    assert np.array_equal(draw(loaded, device, 2), draw(function, device, 2))


def test_one_operation_used_twice_is_one_draw(device):
    first, second = (CNTKLib.NormalRandom([50], FLOAT) for _ in range(2))
    assert not draw(CNTKLib.Minus(first, first), device).any()
    assert draw(CNTKLib.Minus(first, second), device).all()


def dropout_step(device, rate, shape, around=lambda x, dropout: dropout(x)):
    """Gives a step on ones, which returns the loss and the gradient: the sum of the samples' masks."""
    x, w = Variable.InputVariable(shape, FLOAT), Parameter(shape, FLOAT, 0.0, device)
    loss = around(x + w, lambda y: CNTKLib.Dropout(y, rate, 7))
    trainer = CNTKLib.CreateTrainer(loss, loss, [CNTKLib.SGDLearner([w], Schedule(1, 1))])

    def step(samples):
        w.Value().SetValue(0)
        trainer.TrainMinibatch(
            {x: Value.CreateBatch(shape, np.ones(samples * math.prod(shape), np.float32), device)},
            False,
            device,
        )
        return trainer.PreviousMinibatchLossAverage() * samples, -np.ravel(w.Value())

    return step


@pytest.mark.parametrize("rate", [0, 0.2, 0.9])
def test_dropout_in_training(device, rate):
    step = dropout_step(device, rate, [100, 50])
    (loss, first), (_, second), (_, both) = step(1), step(1), step(2)
    assert set(first) <= {0, np.float32(1 / (1 - rate))}
    assert loss == pytest.approx(first.sum(), 1e-4)  # the gradient has the forward pass's mask
    assert_near(np.sum(first == 0), rate, 5000)
    assert_near(np.sum(first + second == 0), rate**2, 5000)
    assert_near(np.sum(both == 0), rate**2, 5000)


def test_a_mask_does_not_depend_on_memory_layout(device):
    def transposed(x, dropout):
        return dropout(CNTKLib.TransposeAxes(x, Axis(0), Axis(2)))

    straight = dropout_step(device, 0.5, [5, 4, 3])(3)[1].reshape(3, 4, 5)
    assert np.array_equal(dropout_step(device, 0.5, [3, 4, 5], transposed)(3)[1], straight.T.ravel())


def test_dropout_inside_a_recurrence(device):
    def summed(x, dropout):
        state = Variable.PlaceholderVariable(x.Output.Shape, x.Output.DynamicAxes)
        total = CNTKLib.Plus(x, dropout(CNTKLib.PastValue(state)))
        return total.ReplacePlaceholders({state: total.Output})

    x, w = Variable.InputVariable([2000], FLOAT), Parameter([2000], FLOAT, 0.0, device)
    loss = summed(x + w, lambda y: CNTKLib.Dropout(y, 0.5, 7))
    trainer = CNTKLib.CreateTrainer(loss, loss, [CNTKLib.SGDLearner([w], Schedule(1, 1))])
    trainer.TrainMinibatch(
        {x: Value.CreateSequence([2000], np.ones(6000, np.float32), device)}, False, device
    )
    # With masks a and b at the last two steps, the gradient is 3 + a + b + ab.
    counts = [np.sum(-np.ravel(w.Value()) == gradient) for gradient in (3, 5, 11)]
    assert sum(counts) == 2000
    assert_near(np.array(counts), np.array([0.25, 0.5, 0.25]), 2000)


def test_dropout_is_the_identity_in_evaluation(device):
    assert (
        draw(CNTKLib.Dropout(Variable.InputVariable([50], FLOAT), 0.9), device, 3).tolist() == [[1] * 50] * 3
    )


def test_noise_passes_no_gradient(device):
    step = dropout_step(device, 0, [9], lambda x, _: CNTKLib.Plus(x, CNTKLib.NormalRandomLike(x)))
    assert step(2)[1].tolist() == [2] * 9


def test_shapes_attributes_and_automatic_seeds(same_as_cntk):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([3, 2], api.DataType.Double)
        weights = api.Constant(view(api, device, [4, 1], [1, 2, 3, 4]))
        made = [lib.Dropout(x, 0.25), lib.Dropout(x, 0.5, 9, "named")]
        for name in (*DISTRIBUTIONS, "Bernoulli"):
            made += [
                getattr(lib, f"{name}Random")([2, 5], api.DataType.Float),
                getattr(lib, f"{name}RandomLike")(x),
            ]
        made += [lib.RandomSample(weights, 2, False), lib.RandomSampleInclusionFrequency(weights, 7, True)]
        found = [
            (f.OpName, f.Name, f.Attributes(), f.Output.Shape, f.Output.DataType, f.Output.DynamicAxes)
            for f in made
        ]
        return found, evaluate(made[-1], {}, device)

    same_as_cntk(scenario)


def constant(device, weights):
    return Constant(view(cntk_bridge, device, [len(weights)], weights))


@pytest.mark.parametrize("classes", [1, 5, 300])
def test_sampling_with_duplicates(device, classes):
    weights = numbers(classes, 1, 0.1, 1) * (np.arange(classes) % 7 != 3)
    function = CNTKLib.RandomSample(constant(device, weights), 500, True, 1)
    hot = np.concatenate([draw(function, device).reshape(500, classes) for _ in range(20)])
    assert np.all(hot.sum(1) == 1)
    assert_near(hot.sum(0), weights / weights.sum(), len(hot))


def test_sampling_without_duplicates(device):
    shares = np.array([0.5, 0, 0.3, 0.15, 0.05])
    function = CNTKLib.RandomSample(constant(device, shares * 3), 2, False, 1)
    pairs = sum(np.outer(*draw(function, device).reshape(2, 5)) for _ in range(1000))
    assert_near(pairs, np.outer(shares / (1 - shares), shares) * (1 - np.eye(5)), 1000)


@pytest.mark.parametrize(
    ("weights", "count"),
    [(1 / np.arange(1, 201), 20), (np.ones(200), 199), (0.9 ** np.arange(200), 150), (np.arange(200), 1)],
    ids=["Zipf", "nearly all", "geometric", "one"],
)
def test_inclusion_without_duplicates(device, weights, count):
    estimate = draw(CNTKLib.RandomSampleInclusionFrequency(constant(device, weights), count, False), device)[
        0
    ]
    # Sampling without duplicates takes the first to finish of exponential times at the weights' rates.
    speeds = weights / np.random.RandomState(0).exponential(size=(5000, len(weights)))
    observed = np.mean(speeds >= np.sort(speeds)[:, -count, None], axis=0)
    assert estimate.sum() == pytest.approx(count, 1e-4)
    assert abs(estimate - observed).max() < 0.05


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, w: CNTKLib.Dropout(x, 1), "Dropout: the rate must be at least 0 and below 1, not 1.0"),
        (lambda x, w: CNTKLib.Dropout(x, math.nan), "the rate must be"),
        (lambda x, w: CNTKLib.Dropout(x, 0.5, -1), "seed must be"),
        (lambda x, w: CNTKLib.UniformRandomLike(x, 1, 1), "low below high"),
        (lambda x, w: CNTKLib.NormalRandomLike(x, 0, -1), "scale of 0 or more"),
        (lambda x, w: CNTKLib.GumbelRandomLike(x, math.inf), "finite arguments"),
        (lambda x, w: CNTKLib.BernoulliRandom([2], FLOAT, 1.5), "mean from 0 to 1"),
        (lambda x, w: CNTKLib.NormalRandom([-1], FLOAT), "definite shape"),
        (lambda x, w: CNTKLib.NormalRandom([2], DataType.Unknown), "Float or Double"),
        (lambda x, w: CNTKLib.RandomSample(x, 2, True), "without dynamic axes"),
        (lambda x, w: CNTKLib.RandomSample(w, 0, True), "at least one sample"),
        (lambda x, w: CNTKLib.RandomSampleInclusionFrequency(w, 3, False), "fewer samples than classes"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make(Variable.InputVariable([3], FLOAT), Constant([3], FLOAT, 1.0))
