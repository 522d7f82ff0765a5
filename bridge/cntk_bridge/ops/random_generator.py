"""A counter-based generator: each number is a hash of the seed, the step, the sample and the element."""

from __future__ import annotations

import hashlib
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32, DType
from cntk_bridge.compiler.ir.extents import Dim, Shape, fixed
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, reshape
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Node
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext, before_key
from cntk_bridge.values.device import CPU
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

# The odd multipliers of the xorshift-multiply hash in `_mix`, as signed 32-bit numbers.
_FIRST_MULTIPLIER = 0x7FEB352D
_SECOND_MULTIPLIER = 0x846CA68B - 2**32
# A float holds a whole number of this many bits plus 0.5 exactly.
_FRACTION_BITS = 23
# A seed is data and not a constant, so that one compiled kernel serves every seed.
_seeds: WeakKeyDictionary[Node, NDArrayView] = WeakKeyDictionary()


def reseed(node: Node, seed: int) -> NDArrayView:
    """Set a node's seed, for what is already compiled too. Gives the two words that stand for it."""
    node.attributes["rngSeed"] = seed
    digest = hashlib.blake2b(str(int(seed)).encode(), digest_size=8).digest()
    words = NDArrayView([2], np.frombuffer(digest, "<i4").astype(np.float64), CPU)
    _seeds.setdefault(node, words).CopyFrom(words)
    return _seeds[node]


def _xorshift(x: Tensor, shift: int) -> Tensor:
    return apply(Opcode.XOR, x, apply(Opcode.SHR, x, shift))


def _mix(x: Tensor) -> Tensor:
    """A permutation of the 32-bit numbers, in which each bit of the result depends on all of them."""
    x = _xorshift(x, 16) * _FIRST_MULTIPLIER
    x = _xorshift(x, 15) * _SECOND_MULTIPLIER
    return _xorshift(x, 16)


def _hashed(x: Tensor, key: tuple[Tensor, Tensor]) -> Tensor:
    return _mix(apply(Opcode.XOR, _mix(x + key[0]), key[1]))


def _rekeyed(x: Tensor, key: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """A key of 64 bits for each value of `x`."""
    return _hashed(x, key), _hashed(x, (key[1], key[0]))


def positions(shape: Shape, context: LoweringContext) -> tuple[Tensor, Tensor]:
    """Each sample's place in the whole minibatch, and each element's place in its sample."""
    samples = p.coordinate((shape[0], *(1,) * (len(shape) - 1)), 0, INT32)
    if context.accumulating and isinstance(shape[0], Dim):
        samples = samples + cast(p.scalar(before_key(shape[0])), INT32)
    return samples, reshape(p.coordinate((prod(fixed(shape[1:])),), 0, INT32), (1, *shape[1:]))


class NodeGenerator:
    """A node's random numbers for one run. Making it adds the node's step count to the program."""

    def __init__(self, op: OpContext, context: LoweringContext) -> None:
        self._context = context
        node = op.node
        if node.state is None:
            node.state = NDArrayView((), [float(op["rngOffset"])], CPU, dataType=DataType.Double)
        counter = context.stored(node.state)
        context.program.updates[counter] = counter + 1
        seed = context.stored(reseed(node, op["rngSeed"]))
        first, second = (cast(reshape(narrow(seed, 1, i, 1), ()), INT32) for i in range(2))
        step = reshape(counter, ())
        # The step count is a double, and enters the key as two words of 31 bits.
        high = apply(Opcode.FLOOR, step / 2**31)
        key = _rekeyed(cast(high - apply(Opcode.FLOOR, high / 2**31) * 2**31, INT32), (first, second))
        self._key = _rekeyed(cast(step - high * 2**31, INT32), key)

    def _bits(self, samples: Tensor, elements: Tensor, word: int) -> Tensor:
        return _hashed(elements, _rekeyed(samples, (self._key[0], self._key[1] + word)))

    def bernoulli(self, probability: float, samples: Tensor, elements: Tensor, dtype: DType) -> Tensor:
        """1 with that probability, else 0."""
        bits = apply(Opcode.SHR, self._bits(samples, elements, 0), 1)
        return cast(bits <= round(probability * 2**31) - 1, dtype)

    def uniform(self, shape: Shape, dtype: DType, draw: int = 0) -> Tensor:
        """Between 0 and 1, never equal to either. Each `draw` is independent of the others."""
        samples, elements = positions(shape, self._context)

        def prepend_bits(word: int, fraction: Tensor | float) -> Tensor:
            bits = apply(Opcode.SHR, self._bits(samples, elements, 2 * draw + word), 32 - _FRACTION_BITS)
            return (cast(bits, dtype) + fraction) * 2.0**-_FRACTION_BITS

        # A double gets a second word of less significant bits.
        return prepend_bits(0, prepend_bits(1, 0.5) if dtype == FLOAT64 else 0.5)
