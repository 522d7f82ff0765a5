"""Runs under the real CNTK: saves a model of its Python layers, and outputs before and after training.

Usage: recurrent_layers.py FOLDER NAME
"""

import json
import sys
from pathlib import Path

import cntk as C
import numpy as np
from cntk import layers as L
from cntk.misc.optimized_rnnstack_converter import convert_optimized_rnnstack

LENGTHS = {"x": (4, 2, 6), "y": (3, 5, 1)}


def sequence(name="x", sparse=False):
    return C.sequence.input_variable(4, name=name, is_sparse=sparse, sequence_axis=C.Axis(name))


def classifier():
    return L.Sequential([L.Embedding(3), L.Fold(L.LSTM(2)), L.Dense(3)])(sequence(sparse=True))


def bidirectional():
    x = sequence()
    both = C.splice(L.Recurrence(L.GRU(2))(x), L.Recurrence(L.RNNStep(3), go_backwards=True)(x))
    return L.Fold(L.GRU(2), go_backwards=True)(both)


def nested():
    cell = L.LSTM(2, cell_shape=3, use_peepholes=True, enable_self_stabilization=True)
    layer = L.Recurrence(cell, initial_state=0.1)

    @C.BlockFunction("Pooled", "pooled")
    def pooled(x):
        h = layer(x)
        return C.sequence.reduce_sum(C.sequence.softmax(h) * h) + C.sequence.reduce_max(h)

    return pooled(sequence())


def windows():
    x = L.SequentialConvolution(2, 3, pad=True)(sequence())
    return C.sequence.slice(L.Delay(T=1)(x) + x, 1, 0)


def encoder_decoder():
    h, c = L.Fold(L.LSTM(2), return_full_state=True)(sequence()).outputs
    return L.RecurrenceFrom(L.LSTM(2))(h, c, sequence("y"))


def attention():
    encode, attend, cell = L.Recurrence(L.GRU(3)), L.AttentionModel(2), L.GRU(3)

    @C.Function
    def model(x, y):
        encoded = encode(x).output

        @C.Function
        def step(h, word):
            return cell(h, C.splice(word, attend(encoded, h)))

        return L.Recurrence(step)(y)

    return model(sequence(), sequence("y"))


def unfolded():
    start = L.Dense(2)(C.sequence.last(sequence()))
    return L.UnfoldFrom(L.Dense(2, activation=C.tanh), length_increase=1.5)(start, sequence("y"))


def stack(kind, layers, both_ways):
    weights = C.parameter((-1, -1), init=C.uniform(0.7))
    return C.optimized_rnnstack(sequence(), weights, 3, int(layers), both_ways == "True", kind)


def main(folder, name):
    np.random.seed(0)
    name, *settings = name.split()
    model = globals()[name](*settings)
    model.save(folder + "/model")
    if name == "stack":
        model = convert_optimized_rnnstack(model)
    indices = {x.name: [np.random.randint(4, size=n) for n in LENGTHS[x.name]] for x in model.arguments}
    data, inputs = {}, {}
    for x in model.arguments:
        noise = 0 if x.is_sparse else 1
        data[x.name] = [np.float32(np.eye(4)[i] + noise * np.random.rand(len(i), 4)) for i in indices[x.name]]
        inputs[x] = C.Value.one_hot([i.tolist() for i in indices[x.name]], 4) if x.is_sparse else data[x.name]
    outputs = [model.eval(inputs)]
    learner = C.sgd(model.parameters, C.learning_parameter_schedule_per_sample(0.05))
    trainer = C.Trainer(model, (C.square(model - 1), None), [learner])
    for _ in range(2):
        trainer.train_minibatch(inputs)
    outputs.append(model.eval(inputs))
    with Path(folder, "data").open("w") as file:
        plain = {key: [x.ravel().tolist() for x in value] for key, value in data.items()}
        json.dump([plain, *([np.ravel(x).tolist() for x in found] for found in outputs)], file)


if __name__ == "__main__":
    main(*sys.argv[1:])
