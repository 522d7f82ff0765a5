"""Kernels that take their sizes as arguments."""

import numpy as np

from cntk_bridge import Axis, CNTKLib, DataType, DeviceDescriptor, Variable
from cntk_bridge.compiler.schedule import families
from cntk_bridge.jit import loader
from tests.runtime.test_free_lengths import Layers, assert_same, batch, trained

CPU = DeviceDescriptor.CPUDevice


def train_dense_block():
    layers = Layers(CPU)
    x = Variable.InputVariable([6, 5, 17], DataType.Float)
    y = CNTKLib.Sin(x)
    for _ in range(4):
        y = CNTKLib.Splice([y, layers.convolve(CNTKLib.Tanh(layers.normalize(y)), 3, 7)], Axis(2))
    return trained(layers, y, [{x: batch(CPU, [6, 5, 17], [], samples)} for samples in (3, 2)])


def test_one_kernel_serves_the_layers_of_a_large_program(monkeypatch):
    distinct, load_all = [], loader.load_all

    def counting(sources, *rest):
        distinct.append(len({x.key for x in sources}))
        return load_all(sources, *rest)

    monkeypatch.setattr(loader, "load_all", counting)
    CPU.backend.programs.clear()
    expected = train_dense_block()
    separate = max(distinct)
    distinct.clear()
    CPU.backend.programs.clear()
    monkeypatch.setattr(families, "_FEW_KERNELS", 0)
    found = train_dense_block()
    CPU.backend.programs.clear()
    assert_same(found, expected)
    assert max(distinct) < 0.7 * separate
    assert np.isfinite(found[-1]).all()
