import numpy as np
import pytest

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.compiler.ir.opcodes import FUNCTIONS, Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import apply


def run(device, name, *operands):
    fed = [p.array(i, x.shape, DType(x.dtype.name)) for i, x in enumerate(operands)]
    executable = device.backend.compile(Program(fed=fed, outputs=[apply(Opcode(name), *fed)]), None)
    return device.backend.to_host(executable.run([], operands)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", sorted(FUNCTIONS - {"pow"}))
def test_functions_are_accurate_over_their_whole_range(device, name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [
        0,
        1,
        np.inf,
        np.nan,
        info.tiny,
        info.smallest_subnormal,
        info.max,
        88.7,
        89,
        103,
        709.7,
        710,
        745,
    ]
    sizes = np.concatenate([edges, rng.uniform(0, 3, 300), 10 ** rng.uniform(-36, 3, 700)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(
        run(device, name, x), expected, rtol=4 * info.eps, atol=2 * info.smallest_subnormal
    )


def test_powers_are_accurate(device):
    rng = np.random.default_rng(0)
    base, exponent = (
        (10 ** rng.uniform(-4, 4, 999)).astype(np.float32),
        rng.uniform(-8, 8, 999).astype(np.float32),
    )
    np.testing.assert_allclose(run(device, "pow", base, exponent), base.astype(float) ** exponent, rtol=5e-7)
    whole = np.arange(1, 200, dtype=np.float32)
    np.testing.assert_array_equal(run(device, "pow", whole, np.full_like(whole, 3)), whole * whole * whole)
