"""Pieces of tests of operations along sequences."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np

from cntk_bridge import CNTKLib, Constant, DataType, TrainingParameterScheduleDouble, Value
from tests.support.scenarios import SEQUENCE, Operand, operation

RAGGED = (4, 1, 7, 2, 7)


def of_a_sequence(build, shape, *others, lengths=RAGGED, **options):
    """The operand is a product, so that its gradient, which is summed over the steps, tells them apart."""

    def scaled(api, x, scale, *rest):
        return build(api, api.CNTKLib.ElementTimes(x, scale).Output, *rest)

    operands = Operand(shape, SEQUENCE), Operand(shape, SEQUENCE, gradient=False), *others
    return operation(scaled, *operands, lengths=lengths, **options)


def batch(variable, sequences, device, flags=None, dtype=np.float32):
    flat = [np.ravel(x).astype(dtype) for x in sequences]
    return Value.CreateBatchOfSequences(variable.Shape, flat, flags or [True] * len(flat), device)


def made_with_layers(from_cntk, request, folder, name):
    """From recurrent_layers.py: a model's bytes, its inputs, and its outputs before and after training."""

    def scenario(api, device):
        command = shlex.split(request.config.getoption("--record-with"))
        subprocess.run([*command, Path(__file__).with_name("recurrent_layers.py"), folder, name], check=True)
        data, *outputs = json.loads((folder / "data").read_text())
        arrays = {key: [*map(np.float32, value)] for key, value in data.items()}
        return [(folder / "model").read_bytes(), arrays, *([*map(np.float32, x)] for x in outputs)]

    return from_cntk(scenario)


def fed(api, model, data, device):
    def value(x):
        if x.IsSparse:
            indices = [s.reshape(-1, 4).argmax(1).tolist() for s in data[x.Name]]
            return api.Value.CreateBatchOfSequences(4, indices, device)
        return api.Value.CreateBatchOfSequences(x.Shape, data[x.Name], device)

    return {x: value(x) for x in model.Arguments}


def train(model, inputs, device, rate=0.05, steps=2):
    """As recurrent_layers.py does."""
    loss = CNTKLib.Square(CNTKLib.Minus(model, Constant.Scalar(DataType.Float, 1.0)))
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(rate, 1))
    trainer = CNTKLib.CreateTrainer(model, loss, [learner])
    for _ in range(steps):
        trainer.TrainMinibatch(inputs, False, device)


def assert_same_sequences(found, expected):
    assert [*map(len, found)] == [*map(len, expected)]
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), rtol=1e-4, atol=1e-5)
