"""Run by the real CNTK 2.7 to write cntk.zip: its ONNX exports, with inputs and its own outputs."""

import io
import tempfile
import zipfile
from pathlib import Path

import cntk as C
import numpy as np
from cntk import layers, sequence

generator = np.random.RandomState(0)


def batch(*shape):
    return C.input_variable(shape)


def steps(*shape):
    return sequence.input_variable(shape)


def recurrence(cell, **options):
    return layers.Recurrence(cell, **options)(steps(3))


def both_ways(cell, x):
    return C.splice(layers.Recurrence(cell(2))(x), layers.Recurrence(cell(2), go_backwards=True)(x))


def own_cell(backwards):
    w, u = C.parameter((3, 2)), C.parameter((2, 2))
    return recurrence(lambda h, x: C.sin(C.times(x, w) + C.times(h, u)), go_backwards=backwards)


def unpooled(x):
    return C.unpooling(C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2)), x, C.MAX_UNPOOLING, (2, 2), (2, 2))


def chosen(x):
    return sequence.gather(x, C.greater(C.slice(x, 0, 0, 1), 0.2))


MODELS = {
    "lstm": lambda: recurrence(layers.LSTM(2, use_peepholes=True), initial_state=0.1),
    "lstm_both_ways": lambda: both_ways(layers.LSTM, steps(3)),
    "gru_both_ways": lambda: both_ways(layers.GRU, steps(3)),
    "rnn_relu": lambda: recurrence(layers.RNNStep(2, activation=C.relu), go_backwards=True),
    "classifier": lambda: layers.Dense(2)(layers.Fold(layers.LSTM(2))(layers.Embedding(3)(steps(5)))),
    "scan": lambda: own_cell(False),
    "scan_backwards": lambda: own_cell(True),
    "past_value": lambda: sequence.past_value(steps(3)),
    "future_value": lambda: sequence.future_value(steps(3), 0.5, 2),
    "slice": lambda: sequence.slice(steps(3), 1, 0),
    "sum": lambda: sequence.reduce_sum(steps(3)),
    "softmax": lambda: sequence.softmax(steps(1)),
    "is_first": lambda: sequence.is_first(steps(1)),
    "broadcast": lambda: batch(3) + steps(3),
    "gather": lambda: chosen(steps(3)),
    "convolution_of_steps": lambda: layers.SequentialConvolution(3, 2, pad=True)(steps(3)),
    "convolution_at_each_step": lambda: layers.Convolution2D((3, 3), 4)(steps(2, 5, 5)),
    "layer_normalization": lambda: layers.LayerNormalization()(batch(4)),
    "one_hot": lambda: C.one_hot(C.floor(batch(2) * 3), 3),
    "crop": lambda: C.crop_manual(batch(1, 5, 5), C.constant(0, (1, 3, 3)), 1, 1),
    "unpooling": lambda: unpooled(batch(1, 4, 4)),
    "flatten": lambda: C.flatten(batch(2, 3)),
    "log_add_exp": lambda: C.log_add_exp(batch(2, 3), batch(2, 3)),
}


def data(x):
    """Two samples, or sequences of 5 and 3 steps."""
    shapes = [(5, *x.shape), (3, *x.shape)] if len(x.dynamic_axes) == 2 else [x.shape] * 2
    return [generator.uniform(0.05, 0.95, shape).astype(np.float32) for shape in shapes]


with zipfile.ZipFile(str(Path(__file__).with_name("cntk.zip")), "w", zipfile.ZIP_DEFLATED) as archive:
    for name, make in MODELS.items():
        model = make()
        for parameter in model.parameters:
            parameter.value = generator.uniform(-1, 1, parameter.shape).astype(np.float32)
        feeds = {x: data(x) for x in model.arguments}
        named = {x.uid: np.concatenate(arrays, None) for x, arrays in feeds.items()}
        answers = io.BytesIO()
        np.savez(answers, output=np.concatenate(list(model.eval(feeds)), None), **named)
        archive.writestr(name + ".npz", answers.getvalue())
        with tempfile.NamedTemporaryFile() as file:
            model.save(file.name, C.ModelFormat.ONNX)
            archive.write(file.name, name + ".onnx")
