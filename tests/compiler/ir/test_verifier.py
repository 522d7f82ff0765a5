import pytest

from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import Count, Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import Matmul
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.compiler.ir.verifier import InvalidProgram, verify
from cntk_bridge.compiler.passes import pipeline

X, INDEX = p.array("x", (2, 3), FLOAT32), p.array("i", (4,), INT32)


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (Tensor(Opcode.LOAD, (X,), (2, 3), FLOAT32), "no opcode"),
        (Tensor(Opcode.NEG, (X,), (2, 3), "float16"), "no data type"),
        (p.array("y", (2, Dim(Count("n"))), FLOAT32), "count of samples"),
        (Tensor(Opcode.ADD, (X,), (2, 3), FLOAT32), "needs 2 sources"),
        (Tensor(Opcode.ADD, (X, X), (2, 3), FLOAT64), "does not fit"),
        (Tensor(Opcode.REDUCE, (X,), (1, 3), FLOAT32, ("max", (0,), 0)), "attribute of the wrong type"),
        (Tensor(Opcode.GATHER, (X, INDEX), (3, 3), FLOAT32, 0), "does not fit"),
        (p.custom_call(Matmul(), [X, X], (2, 3), FLOAT32), "does not fit"),
        (p.one_hot(INDEX, 5, FLOAT32), "should have been rewritten"),
    ],
)
def test_a_malformed_node_is_named(node, problem):
    with pytest.raises(InvalidProgram, match=f"After a pass, Tensor.*{problem}"):
        verify(Program(outputs=[node]), "a pass", final=True)


def test_an_update_must_fit_its_array():
    with pytest.raises(InvalidProgram, match="cannot be the update"):
        verify(Program(updates={X: p.total(X)}), "a pass")


def test_the_pass_that_breaks_a_program_is_named(monkeypatch):
    monkeypatch.setattr(
        pipeline, "split_reduction", lambda x: Tensor(x.op, x.sources, (5, 5), x.dtype, x.attr)
    )
    with pytest.raises(InvalidProgram, match="After _split_reductions"):
        pipeline.optimize(Program(outputs=[p.reduce("sum", X, [1])]), target.CPU)
