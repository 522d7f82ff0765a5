import itertools

import numpy as np
import pytest

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.opcodes import Opcode


def value(index, at):
    if index.op in (Opcode.VAR, Opcode.CONST):
        return at.get(index, index.attr)
    args = [value(x, at) for x in index.args]
    if index.op is Opcode.AFFINE:
        return index.attr[1] + sum(x * step for x, step in zip(args, index.attr[0], strict=True))
    return args[0] // index.attr if index.op is Opcode.FLOORDIV else args[0] % index.attr


@pytest.mark.parametrize("seed", range(40))
def test_simplified_division_is_exact_and_within_its_bounds(seed):
    rng = np.random.default_rng(seed)
    variables = [e.variable(name, int(rng.integers(2, 7))) for name in "abc"]
    index = e.affine([(x, int(rng.choice([1, 2, 3, 4, 6, 12, 24]))) for x in variables], int(rng.integers(9)))
    first, second = (int(n) for n in rng.choice([2, 3, 4, 6, 8, 12], 2))
    cases = [
        (index // first // second, lambda x: x // first // second),
        (index // first % second, lambda x: x // first % second),
        (index % first + index // second * 3, lambda x: x % first + x // second * 3),
    ]
    for point in itertools.product(*(range(x.extent) for x in variables)):
        at = dict(zip(variables, point, strict=True))
        for simplified, direct in cases:
            assert simplified.low <= value(simplified, at) == direct(value(index, at)) <= simplified.high


def test_a_reshape_and_its_inverse_leave_no_division():
    flat = e.variable("row") * 35 + e.variable("a", 35)
    assert e.flatten(e.unflatten(flat, (1000, 7, 5)), (1000, 7, 5)) is flat
