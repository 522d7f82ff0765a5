import numpy as np
import pytest

from cntk_bridge import AdditionalLearningOptions, CNTKLib, Constant, DataType, Parameter
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from tests.support.learners import RULES, learner
from tests.support.scenarios import numbers, view
from tools.record.answers import DOUBLE_TOLERANCE, differences, run_ours

# Repeats, a column that comes late, and one that never does.
INDICES = [0, 2, 2, 0, 3], [2], [1, 3, 1, 1, 0, 2, 2], [3, 0]
# A scenario returns the changes of weights of up to 2, so they are multiples of 1e-7. RMSProp's are small
# enough for that to show.
WEIGHT_ROUNDING = 1e-6
OPTIONS = {
    "truncation": {"gradientClippingThresholdPerSample": 0.3},
    "norm": {"gradientClippingThresholdPerSample": 0.3, "gradientClippingWithTruncation": False},
    "l1": {"l1RegularizationWeight": 2.0},
    "l2": {"l2RegularizationWeight": 0.2},
    "all": {
        "gradientClippingThresholdPerSample": 0.5,
        "l1RegularizationWeight": 0.3,
        "l2RegularizationWeight": 0.2,
    },
}


def training(
    rule, operand, options=(), also=None, other_rule=None, between=lambda learner: None, dtype=np.float32
):
    """Fits table x operand + bias to a target. `also` gives a second use of the table."""

    def scenario(api, device):
        lib, kind = api.CNTKLib, api.DataType.Float if dtype is np.float32 else api.DataType.Double
        widths = {"x": 5, "i": 1, "j": 1, "target": 3}
        x = {name: api.Variable.InputVariable([width], kind, name) for name, width in widths.items()}
        start = numbers(15, 1).astype(dtype), numbers(3, 2).astype(dtype)
        table, bias = (
            api.Parameter(view(api, device, *x, dtype)) for x in zip(([3, 5], [3]), start, strict=True)
        )

        def product(use, index):
            return table * (
                x["x"] if use == "dense" else lib.OneHotOp(x[index], 5, use == "sparse", api.Axis(0))
            )

        z = lib.ElementTimes(product(operand, "i"), product(also, "j")) if also else product(operand, "i")
        loss = lib.Square(lib.Minus(z + bias, x["target"]))
        shares = [(rule, [table]), (other_rule, [bias])] if other_rule else [(rule, [table, bias])]
        learners = [learner(api, *share, options) for share in shares]
        trainer, losses = lib.CreateTrainer(loss, loss, learners), []
        for step, indices in enumerate(INDICES):
            n = len(indices)
            data = {
                "x": numbers(5 * n, step, -1, 1),
                "i": indices,
                "j": indices[::-1],
                "target": numbers(3 * n, 9),
            }
            inputs = {x[name]: api.Value.CreateBatch([widths[name]], dtype(data[name]), device) for name in x}
            trainer.TrainMinibatch(inputs, False, device)
            losses.append(trainer.PreviousMinibatchLossAverage())
            between(learners[0])
        return losses, np.ravel(table.Value()) - start[0], np.ravel(bias.Value()) - start[1]

    return scenario


@pytest.mark.parametrize("operand", ["dense", "one-hot"])
@pytest.mark.parametrize("rule", RULES)
def test_rules(same_as_cntk, rule, operand):
    same_as_cntk(training(rule, operand), absolute=WEIGHT_ROUNDING)


@pytest.mark.parametrize("rule", RULES)
def test_rules_in_double(same_as_cntk, rule):
    same_as_cntk(training(rule, "dense", dtype=np.float64), DOUBLE_TOLERANCE)  # for the losses too


@pytest.mark.parametrize(
    "rule", ["SGD", "Momentum", "ClassicMomentum", "AdaGrad", "AveragedAdaGrad", "AdaDelta"]
)
def test_sparse_gradients(same_as_cntk, rule):
    same_as_cntk(training(rule, "sparse"))


@pytest.mark.parametrize("rule", ["Nesterov", "RMSProp", "AveragedRMSProp", "FSAdaGrad", "Adam", "Adamax"])
def test_an_untouched_column_has_gradient_zero(from_cntk, device, rule):
    ours = run_ours(training(rule, "sparse"), device)
    assert not list(differences(ours, from_cntk(training(rule, "one-hot")), absolute=WEIGHT_ROUNDING))


@pytest.mark.parametrize(
    ("rule", "operand"),
    [
        ("SGD", "dense"),
        ("Momentum", "one-hot"),
        ("Adam", "dense"),
        ("FSAdaGrad", "dense"),
        ("AdaGrad", "dense"),
    ],
)
def test_compatible_mode_from_the_second_step(same_as_cntk, rule, operand):
    same_as_cntk(training(rule, operand, OPTIONS["all"], between=lambda learner: learner.SetMinibatchSize(0)))


@pytest.mark.parametrize(
    ("rule", "operand", "also"),
    [("SGD", "one-hot", "one-hot"), ("AveragedAdaGrad", "sparse", "sparse"), ("AdaGrad", "one-hot", "dense")],
)
def test_one_table_used_twice(same_as_cntk, rule, operand, also):
    same_as_cntk(training(rule, operand, also=also))


@pytest.mark.parametrize(
    ("rule", "operand", "options"),
    [
        ("SGD", "dense", "truncation"),
        ("SGD", "one-hot", "norm"),
        ("SGD", "one-hot", "l2"),
        ("SGD", "sparse", "truncation"),
        ("SGD", "sparse", "l1"),
        ("AdaGrad", "sparse", "norm"),
        ("AveragedAdaGrad", "one-hot", "all"),
        ("Momentum", "sparse", "norm"),
        ("Momentum", "sparse", "l1"),
        ("Nesterov", "dense", "all"),
        ("Adam", "one-hot", "norm"),
        ("Adam", "dense", "all"),
        ("RMSProp", "dense", "all"),
        ("AdaDelta", "sparse", "truncation"),
    ],
)
def test_options(same_as_cntk, rule, operand, options):
    same_as_cntk(training(rule, operand, OPTIONS[options]), absolute=WEIGHT_ROUNDING)


@pytest.mark.parametrize("case", [{"options": OPTIONS["l2"]}, {"also": "dense"}], ids=["l2", "also dense"])
def test_sparse_gives_the_dense_numbers_where_cntk_fails(from_cntk, device, case):
    ours = run_ours(training("SGD", "sparse", **case), device)
    assert not list(differences(ours, from_cntk(training("SGD", "one-hot", **case))))


def test_two_learners(same_as_cntk):
    same_as_cntk(training("AdaGrad", "sparse", other_rule="SGD"))


@pytest.mark.parametrize("rule", ["AdaGrad", "RMSProp", "FSAdaGrad", "Adam"])
def test_forgetting_the_state(same_as_cntk, rule):
    same_as_cntk(training(rule, "dense", between=lambda learner: learner.ResetSmoothedGradients()))


def test_a_learner_follows_batch_normalization_on_its_running_values(same_as_cntk):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([3], api.DataType.Float)
        own = [api.Parameter([3], api.DataType.Float, 1.0, device) for _ in range(4)]
        own.append(api.Parameter([], api.DataType.Float, 0.0, device))
        loss = lib.Square(lib.BatchNormalization(x, *own, False, 10.0))
        trainer = lib.CreateTrainer(loss, loss, [learner(api, "Momentum", own, OPTIONS["l2"])])
        for step in range(3):
            trainer.TrainMinibatch({x: api.Value.CreateBatch([3], numbers(12, step), device)}, False, device)
        return [x.Value() for x in own]

    same_as_cntk(scenario)


@pytest.mark.parametrize("rule", ["Momentum", "Adam"])
def test_changing_rates_and_momenta_compiles_nothing(device, monkeypatch, rule):
    compiled, compile_ = [], device.backend.compile
    monkeypatch.setattr(device.backend, "compile", lambda *given: compiled.append(1) or compile_(*given))

    def change(learner):
        learner.ResetLearningRate(Schedule(learner.LearningRate() / 2, 3))
        learner.SetMinibatchSize(0)

    run_ours(training(rule, "dense", between=change), device)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("MomentumSGD", [Schedule(256)], ValueError, "momentum must be at least 0 and at most 1, not 256"),
        ("MomentumSGD", [0.9], TypeError, "Expected a TrainingParameterScheduleDouble"),
        (
            "Nesterov",
            [Schedule(0.9), AdditionalLearningOptions()],
            TypeError,
            "unitGain must be True or False",
        ),
        ("FSAdaGrad", [Schedule(0.9), True, Schedule(-1)], ValueError, "variance momentum must be"),
        ("Adam", [Schedule(1)], ValueError, "must be below 1"),
        ("Adam", [Schedule(0.9), True, None, -1], ValueError, "epsilon must be at least 0"),
        ("RMSProp", [1, 1.2, 0.7, 10, 0.1], ValueError, "gamma must be above 0 and below 1"),
        ("RMSProp", [0.9, 1, 0.7, 10, 0.1], ValueError, "inc must be above 1"),
        ("RMSProp", [0.9, 1.2, 0.7, 0.1, 10], ValueError, "max must be above 10"),
        ("AdaDelta", [np.nan], ValueError, "rho must be"),
        ("AdaDelta", ["0.9"], TypeError, "rho must be a number"),
    ],
)
def test_bad_settings(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(CNTKLib, f"{name}Learner")([Parameter([1], DataType.Float, 0.0)], Schedule(1), *arguments)


def test_a_learner_copies_its_schedule():
    rate = Schedule(0.1, 2)
    made = CNTKLib.SGDLearner([Parameter([1], DataType.Float, 0.0)], rate)
    rate.SetMinibatchSize(5)
    assert made.GetLearningRateSchedule().GetMinibatchSize() == 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda w: ([], Schedule(1)), ValueError, "at least one parameter"),
        (lambda w: ([w, w], Schedule(1)), ValueError, "'w'.*more than once"),
        (lambda w: (w, Schedule(1)), TypeError, "list of parameters"),
        (lambda w: ([Constant.Scalar(DataType.Float, 1)], Schedule(1)), ValueError, "not a Parameter"),
        (lambda w: ([w], 0.1), TypeError, "TrainingParameterScheduleDouble"),
        (lambda w: ([w], Schedule(1), True), TypeError, "AdditionalLearningOptions"),
        (
            lambda w: ([w], Schedule(1), AdditionalLearningOptions(l1RegularizationWeight=-1)),
            ValueError,
            "l1Reg",
        ),
        (
            lambda w: ([w], Schedule(1), AdditionalLearningOptions(l2RegularizationWeight=np.nan)),
            ValueError,
            "l2Reg",
        ),
    ],
)
def test_bad_learners(arguments, error, message):
    with pytest.raises(error, match=message):
        CNTKLib.SGDLearner(*arguments(Parameter([1], DataType.Float, 0.0, None, "w")))


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError, match="l2Regularisation"):
        AdditionalLearningOptions().l2RegularisationWeight = 0.1
