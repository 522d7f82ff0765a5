"""How a variable's result leaves a plan and becomes a Value."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import Size
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape, unshaped
from cntk_bridge.graph.nodes import Signature, Var
from cntk_bridge.runtime.feeding import Encoding
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import dtype_name
from cntk_bridge.values.value import Value


class Fetched(NamedTuple):
    """One output of a plan. Its array has the elements, one-hot indices, or (column, row, value) entries."""

    signature: Signature
    encoding: Encoding
    sparse: bool  # whether the Value is

    def wrapper(self, layout: Layout, device: DeviceDescriptor, free: list[int]) -> Callable[[Array], Value]:
        """`free` are the minibatch's free lengths."""
        shape = self.signature.shape
        if free:
            shape = NDShape([n.at(free) if isinstance(n, Size) else n for n in shape])
        wrap = Value.wrapper(shape, layout, len(self.signature.axes), device)
        if not self.sparse:
            return wrap
        columns = layout.samples * shape.TotalSize // shape[0]
        return lambda array: wrap(self._sparse(device.backend.to_host(array), shape[0], columns))

    def _sparse(self, array: Array, height: int, columns: int) -> SparseData:
        dtype = np.dtype(dtype_name(self.signature.dtype))
        if self.encoding == Encoding.DENSE:
            return SparseData.from_dense(height, array)
        if self.encoding == Encoding.ONE_HOT:
            array[array >= height] = -1
            return SparseData(height, columns, dtype, array)
        owners, rows, values = array.reshape(-1, 3).T
        return SparseData.from_entries(
            height, columns, rows.astype(np.int32), owners.astype(np.int32), values.astype(dtype)
        )


def fetch(lowered: Lowered, var: Var) -> Fetched:
    """Make a variable the next output of the lowered program."""
    tensor = lowered.tensor(var)
    sparse = lowered.sparse(var)
    tensor, encoding = _encoded(tensor) if sparse else (tensor, Encoding.DENSE)
    lowered.context.program.outputs.append(tensor)
    return Fetched(lowered.signature(var), encoding, sparse)


def _encoded(tensor: Tensor) -> tuple[Tensor, Encoding]:
    matrix = unshaped(tensor)
    if matrix.op is Opcode.ONE_HOT:
        return matrix.sources[0], Encoding.ONE_HOT
    if matrix.op is not Opcode.SPARSE:
        return tensor, Encoding.DENSE
    columns = [reshape(cast(x, FLOAT64), (x.size, 1)) for x in matrix.sources]
    return p.concat(columns, 1), Encoding.SPARSE
