"""Runs under the real CNTK: saves a graph in the version 1 format. Usage: saved_by_cntk.py PATH NAME"""

import sys

import cntk as C
import numpy as np
from cntk import layers as L

random = np.random.RandomState(0)


def weights(*shape):
    return C.parameter(shape, random.uniform(-0.5, 0.5, shape).astype(np.float32))


def operand(*shape, name="x", make=C.input_variable):
    return make(shape, name=name) * weights(*shape)


def elementwise():
    x, y = operand(3), operand(3, name="y")
    unary = C.negate, C.sigmoid, C.tanh, C.relu, C.exp, C.floor, C.softmax, C.hardmax, C.log_softmax, C.sin
    unary += C.cos, C.sinh, C.cosh, C.asin, C.acos, C.stop_gradient, lambda x: C.log(C.sqrt(C.abs(x) + 1))
    binary = C.minus, C.log_add_exp, C.equal, C.not_equal, C.less, C.less_equal, C.greater, C.greater_equal
    found = [f(x * 0.5) for f in unary] + [f(x, y) for f in binary]
    return [C.splice(*found), C.clip(x, -0.1, 0.2), C.element_divide(x, y + 3), C.cosine_distance(x, y)]


def shaping():
    x = operand(2, 3, 4)
    reductions = C.reduce_mean(x, 0), C.reduce_max(x, [0, 2]), C.reduce_log_sum_exp(x, 2), C.reduce_sum(x)
    slices = C.slice(x, 1, 1, 3), C.slice(x, [1, 2], [1, -3], [0, -1]), C.splice(x, weights(1, 3, 4), axis=0)
    products = C.times(x, weights(4, 2, 2), output_rank=2), C.times_transpose(x, weights(2, 4))
    return [*reductions, *slices, *products, C.swapaxes(x, 0, 2), C.reshape(x, (6,), 0, 2)]


def images():
    x = L.BatchNormalization(map_rank=1)(L.Convolution2D((3, 3), 2, pad=True, strides=2)(operand(2, 7, 8)))
    pooled = C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2))
    return [
        C.pooling(x, C.AVG_POOLING, (3, 3), (2, 2), [False, True, True], include_pad=True),
        C.pooling(x, C.MAX_POOLING, (3, 3), (2, 2), ceil_out_dim=True),
        C.unpooling(pooled, x, C.MAX_UNPOOLING, (2, 2), (2, 2)),
        L.ConvolutionTranspose2D((3, 3), 2, strides=2, pad=True, output_shape=(8, 8))(x),
        C.roipooling(
            x, C.floor(C.input_variable((1, 4), name="r")) * 0 + [0, 1, 2, 3], C.MAX_POOLING, (2, 2), 1
        ),
    ]


def sequences():
    x = operand(3, make=C.sequence.input_variable)
    h, is_last = L.Recurrence(L.LSTM(2))(x), C.sequence.is_last(x)
    ends = C.sequence.scatter(C.sequence.gather(x, is_last), is_last)
    return [C.sequence.last(h), ends, C.sequence.future_value(x, weights(3), 2), C.sequence.slice(x, 1, 0)]


def beyond():
    """What CNTK writes, but refuses or loses when it reads the file."""
    x = operand(2, 3, 4)
    kept = (
        C.reduce_sum(x, 2, keepdims=False) * weights(2, 3),
        C.slice(x, 2, 0, 4, 2),
        C.transpose(x, (1, 2, 0)),
    )
    cropped = C.crop_manual(x, C.input_variable((2, 2, 2), name="y"), 2, 1)
    return [*kept, cropped, C.elu(x), C.tan(x), C.atan(x), C.asinh(x), C.pow(C.abs(x), 1.5)]


if __name__ == "__main__":
    path, name = sys.argv[1:]
    outputs = globals()[name]()
    loss = C.squared_error(C.reduce_sum(outputs[0] * weights(*outputs[0].shape)), 1)
    graph = C.combine([*outputs, C.negate(loss, name="ce")])
    C.debugging.save_as_legacy_model(graph, path)
    graph.save(path + ".v2")
