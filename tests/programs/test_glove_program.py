"""The graph of glove_program.py, as CNTK trains it."""

import numpy as np
import pytest

from tools.record.answers import differences, run_ours

FULL, SMALL = (6000, 300, 10000), (50, 7, 203)


def training(sizes, steps, random, sparse=False):
    words, dimension, batch = sizes

    def scenario(api, device):
        lib, kind, axis = api.CNTKLib, api.DataType.Float, api.Axis
        count, column, row = (api.Variable.InputVariable([1, 1], kind, x) for x in ("count", "column", "row"))
        parameters = [
            api.Parameter(shape, kind, lib.UniformInitializer(0.1, seed) if random else 0.0, device)
            for seed, shape in enumerate([[dimension, words]] * 2 + [[words, 1]] * 2, 1)
        ]
        one, most, alpha = (api.Constant([1, 1], kind, x, device) for x in (1.0, 100.0, 0.75))
        weight = lib.ElementMin(one, lib.Pow(lib.ElementDivide(count, most), alpha), "min")
        hots = [lib.OneHotOp(x, words, sparse, axis(0)) for x in (column, row)]
        vectors = [lib.Alias(lib.Times(*pair)) for pair in zip(parameters[:2], hots, strict=True)]
        biases = [lib.Alias(lib.TransposeTimes(*pair)) for pair in zip(parameters[2:], hots, strict=True)]
        product = lib.ReduceSum(lib.ElementTimes(*vectors), axis(0))
        error = lib.Minus(lib.Plus(lib.Plus(product, biases[0]), biases[1]), lib.Log(count))
        model = lib.ReduceSum(lib.ElementTimes(lib.Square(error), weight), axis(1))

        rate = api.TrainingParameterScheduleDouble(*((0.005, 1) if random else (0.1, 36000000)))
        trainer = lib.CreateTrainer(model, model, model, [lib.SGDLearner(model.Parameters(), rate)])
        before, losses, draw = [np.array(x.Value()) for x in parameters], [], np.random.RandomState(0)
        for _ in range(steps):
            columns, rows = draw.randint(words, size=(2, batch)).astype(np.float32)
            data = {count: columns, column: columns, row: rows}
            trainer.TrainMinibatch(
                {x: api.Value.CreateBatch([1], data[x], device) for x in data}, False, device
            )
            losses.append(trainer.PreviousMinibatchLossAverage())
        changes = [np.ravel(np.array(x.Value()) - old) for x, old in zip(parameters, before, strict=True)]
        return {
            "shapes": [
                x.Output.Shape for x in (weight, hots[0], vectors[0], biases[0], product, error, model)
            ],
            "samples": trainer.TotalNumberOfSamplesSeen(),
            "losses": losses,
            "some changes": [x[:: len(x) // 100 | 1] for x in changes],
            "total changes": [np.abs(x).sum(dtype=float) for x in changes],
        }

    return scenario


def test_as_written_only_the_biases_move(same_as_cntk):
    moved = same_as_cntk(training(FULL, 2, random=False))["total changes"]
    assert moved[:2] == [0, 0]
    assert min(moved[2:]) > 0


def test_from_random_values(same_as_cntk):
    same_as_cntk(training(FULL, 3, random=True))


@pytest.mark.parametrize("sparse", [False, True])
def test_many_small_steps_give_the_dense_numbers(from_cntk, device, sparse):
    ours = run_ours(training(SMALL, 40, True, sparse), device)
    assert not list(differences(ours, from_cntk(training(SMALL, 40, True))))
    assert ours["losses"][-1] < ours["losses"][0] / 4
