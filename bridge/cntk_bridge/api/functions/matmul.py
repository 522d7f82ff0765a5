"""Matrix products."""

from __future__ import annotations

import operator
from typing import overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.elementwise import ElementTimes, Plus
from cntk_bridge.api.functions.operands import float_number, shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.reductions import ReduceSum
from cntk_bridge.api.functions.shaping import ExpandDims, Squeeze, Transpose
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops import matmul as ops
from cntk_bridge.values.axis import Axis

__all__ = ["Gemm", "MatMul", "Times", "TransposeTimes"]


@overload
def Times(
    leftOperand: Operand,
    rightOperand: Operand,
    outputRank: int = 1,
    inferInputRankToMap: int = -1,
    name: str = "",
) -> Function: ...
@overload
def Times(leftOperand: Operand, rightOperand: Operand, name: str) -> Function: ...
@overload
def Times(leftOperand: Operand, rightOperand: Operand, outputRank: int, name: str) -> Function: ...


@name_may_come_early
def Times(
    leftOperand: Operand,
    rightOperand: Operand,
    outputRank: int = 1,
    inferInputRankToMap: int = -1,
    name: str = "",
) -> Function:
    """The matrix product. A left operand of shape [m x n] and a right one of shape [n] give [m].

    Args:
        leftOperand: Usually the weights. Its summed dimensions may be inferred from the right operand.
        rightOperand: Usually the data, which may be sparse. Its leading axes are summed over, and the rest
            stay.
        outputRank: How many leading axes of the left operand stay. The rest are summed over.
        inferInputRankToMap: If it is 0 or more, and the left operand's last dimension is inferred, that
            dimension stands for as many axes as leave this many of the right operand's. With -2, the products
            are also summed over each sequence.

    Raises:
        ValueError: The shapes do not fit.
    """
    operands = [leftOperand, rightOperand]
    attributes = {
        "outputRank": operator.index(outputRank),
        "inferInputRankToMap": operator.index(inferInputRankToMap),
    }
    return operation(ops.TIMES, operands, name, **attributes)


@overload
def TransposeTimes(
    leftOperand: Operand, rightOperand: Operand, outputRank: int = 1, name: str = ""
) -> Function: ...
@overload
def TransposeTimes(leftOperand: Operand, rightOperand: Operand, name: str) -> Function: ...


@name_may_come_early
def TransposeTimes(
    leftOperand: Operand, rightOperand: Operand, outputRank: int = 1, name: str = ""
) -> Function:
    """The matrix product of the left operand's transpose and the right operand.

    Args:
        leftOperand: A matrix or a vector.
        outputRank: Must be 1.
    """
    return operation(
        ops.TRANSPOSE_TIMES, [leftOperand, rightOperand], name, outputRank=operator.index(outputRank)
    )


def MatMul(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """ONNX's matrix product, which for two matrices is Times(right, left).

    Operands of more axes are stacks of matrices in their first two axes. The other axes broadcast.

    Raises:
        ValueError: The left operand's axis 0 does not match the right operand's axis 1.
    """
    operands = [leftOperand, rightOperand]
    shapes = [*map(shape_of, operands)]
    if max(map(len, shapes)) <= 2:
        return block("MatMul", operands, lambda a, b: Times(b, a), name)
    if min(map(len, shapes)) < 2 or (shapes[0][0] != shapes[1][1] and min(shapes[0][0], shapes[1][1]) > 0):
        raise ValueError(
            f"MatMul: axis 0 of {var_of(leftOperand)} must match axis 1 of {var_of(rightOperand)}."
        )
    return stacked_product(leftOperand, rightOperand, name)


def stacked_product(left: Operand, right: Operand, name: str = "") -> Function:
    """MatMul of stacks of matrices. Their shapes need not be known yet."""

    def body(a: Operand, b: Operand) -> Function:
        products = ElementTimes(ExpandDims(a, Axis(0)), ExpandDims(b, Axis(2)))
        return Squeeze(ReduceSum(products, Axis(1)), [Axis(1)])

    return block("MatMul", [left, right], body, name)


def Gemm(
    operandA: Operand,
    operandB: Operand,
    operandC: Operand,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
    name: str = "",
) -> Function:
    """alpha * A * B + beta * C, where A * B is a matrix product.

    Args:
        transA, transB: Whether that matrix is transposed first.

    Raises:
        ValueError: A or B is not a matrix, or the shapes do not fit.
    """
    for matrix in (operandA, operandB):
        if len(shape_of(matrix)) != 2 and not shape_of(matrix).IsUnknown:
            raise ValueError(f"Gemm: {var_of(matrix)} is not a matrix.")

    def body(a: Operand, b: Operand, c: Operand) -> Function:
        a = ElementTimes(a, float_number(alpha, [1, 1]))
        product = Times(Transpose(a) if transA else a, Transpose(b) if transB else b)
        return Plus(ElementTimes(c, float_number(beta, [1, 1])), product)

    settings = {"alpha": float(alpha), "beta": float(beta), "transA": bool(transA), "transB": bool(transB)}
    return block("Gemm", [operandA, operandB, operandC], body, name, **settings)
