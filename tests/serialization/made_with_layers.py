"""Runs under the real CNTK: saves models made with its Python layers library, and their outputs.

Usage: made_with_layers.py FOLDER NAME
"""

import sys

import cntk as C
import numpy as np
from cntk import layers as L


def dense():
    return L.Sequential([L.Dense(5, activation=C.tanh, name="hidden"), L.Dense(3), C.softmax])(vector())


def convolutional():
    stack = [
        L.Convolution2D((3, 3), 4, pad=True, activation=C.relu, init_bias=0.1),
        L.BatchNormalization(map_rank=1),
        L.MaxPooling((2, 2), 2),
        L.Convolution2D((2, 2), 3, strides=2, pad=True),
        L.Dropout(0.3),
        L.AveragePooling((2, 2)),
        L.Dense(3),
    ]
    x = C.input_variable((2, 6, 6), name="x")
    model = L.Sequential(stack)(x)
    # One step gives the running statistics real values.
    trainer = C.Trainer(model, (C.reduce_sum(C.square(model)), None), [C.sgd(model.parameters, 0.01)])
    trainer.train_minibatch({x: np.random.rand(4, 2, 6, 6).astype(np.float32)})
    return model


def nested():
    shared = L.Dense(4, activation=C.sigmoid, name="shared")

    @C.BlockFunction("Twice", "twice")
    def twice(x):
        return shared(shared(x)) + x

    @C.BlockFunction("Pair", "pair")
    def pair(x):
        return C.combine([twice(x), L.ResNetBlock(shared)(x)])

    first, second = pair(vector()).outputs
    return C.combine([shared(first * second), second])


def others():
    stack = [
        L.Embedding(6),
        L.LayerNormalization(),
        L.Stabilizer(),
        L.Activation(C.leaky_relu),
        L.Label("end"),
    ]
    return L.Sequential(stack)(vector())


def transposed():
    stack = [L.ConvolutionTranspose2D((2, 2), 3, strides=2), L.GlobalAveragePooling()]
    return L.Sequential(stack)(C.input_variable((2, 3, 3), name="x"))


def double():
    with C.default_options(dtype=np.float64):
        return L.Dense(2)(C.input_variable(4, np.float64, name="x"))


def recurrent():
    return L.Recurrence(L.LSTM(2))(C.sequence.input_variable(4, name="x"))


def vector():
    return C.input_variable(4, name="x")


if __name__ == "__main__":
    np.random.seed(0)
    folder, name = sys.argv[1:]
    model = globals()[name]()
    model.save(folder + "/model")
    (x,) = model.arguments
    data = np.random.rand(*(1, 3)[-len(x.dynamic_axes) :], *x.shape).astype(x.dtype)
    found = model.forward({x: data}, model.outputs)[1]
    np.savez(folder + "/data.npz", data.ravel(), *(np.ravel(found[y]) for y in model.outputs))
