"""Arithmetic on the lengths of free dimensions while a graph is built, and the operations that take them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, prod
from typing import Any

from cntk_bridge.api.function import operation
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.shaping import Reshape
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops import lengths as ops
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import DataType

_serials = itertools.count()
# Keeps a few nodes of a file, each of which squares a length, from making a formula of gigabytes.
_MOST_TOKENS = 500


@dataclass(frozen=True, eq=False)
class Symbol:
    """The length of a static axis of an operand."""

    operand: Operand
    axis: int
    serial: int = field(default_factory=lambda: next(_serials))

    def source(self) -> tuple[Operand, int]:
        """The operand and the axis that a running graph reads the length from."""
        return self.operand, self.axis


@dataclass(frozen=True)
class _Opaque:
    """A quotient, a minimum or a maximum that does not simplify."""

    operator: str
    left: Length
    right: Length


_Term = tuple[Symbol | _Opaque, ...]


class Polynomial:
    """A whole number that depends on free dimensions. Two are equal if their formulas are.

    Arithmetic whose result does not depend on any gives a plain int.
    """

    def __init__(self, terms: Mapping[_Term, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda item: [*map(_order, item[0])]))
        self.tokens = [*itertools.islice(self._tokens(), _MOST_TOKENS + 1)]
        if len(self.tokens) > _MOST_TOKENS:
            raise ValueError("the arithmetic on a shape is too long")

    def _tokens(self) -> Iterator[Any]:
        for i, (term, coefficient) in enumerate(self.terms.items()):
            factors = [*([[coefficient]] if coefficient != 1 or not term else []), *map(_tokens_of, term)]
            for j, factor in enumerate(factors):
                yield from (*factor, "*") if j else factor
            if i:
                yield "+"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(tuple(self.tokens))

    def __repr__(self) -> str:
        return "?"

    def __add__(self, other: Length) -> Length:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _length(total)

    def __mul__(self, other: Length) -> Length:
        total: Counter[_Term] = Counter()
        for (a, m), (b, n) in itertools.product(self.terms.items(), _terms(other).items()):
            total[tuple(sorted(a + b, key=_order))] += m * n
        return _length(total)

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        return _floor_quotient(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return _floor_quotient(other, self)

    def __mod__(self, other: Length) -> Length:
        return self - self // other * other

    def __rmod__(self, other: Length) -> Length:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__


Length = int | Polynomial


def _tokens_of(x: Symbol | _Opaque | Length) -> list[Any]:
    if isinstance(x, _Opaque):
        return [*_tokens_of(x.left), *_tokens_of(x.right), x.operator]
    return x.tokens if isinstance(x, Polynomial) else [x]


def _order(x: Symbol | _Opaque) -> list[tuple[int, str]]:
    return [(t.serial, "") if isinstance(t, Symbol) else (-1, str(t)) for t in _tokens_of(x)]


def _terms(n: Length) -> Mapping[_Term, int]:
    return n.terms if isinstance(n, Polynomial) else {(): n.__index__()}


def _length(terms: Mapping[_Term, int]) -> Length:
    left = {term: coefficient for term, coefficient in terms.items() if coefficient}
    return Polynomial(left) if any(left) else left.get((), 0)


def symbolic(x: Symbol | _Opaque) -> Polynomial:
    return Polynomial({(x,): 1})


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for n in lengths:
        total = total * n
    return total


def quotient(a: Length, b: Length) -> Length | None:
    """a / b, if that is known to be a whole number."""
    if b == 0:
        return None
    leading, scale = max(_terms(b).items(), key=lambda item: _degree(item[0]))
    total: Length = 0
    for _ in range(_MOST_TOKENS):  # long division
        if a == 0:
            return total
        term, coefficient = max(_terms(a).items(), key=lambda item: _degree(item[0]))
        if coefficient % scale or Counter(leading) - Counter(term):
            break
        part = _length({tuple((Counter(term) - Counter(leading)).elements()): coefficient // scale})
        total, a = total + part, a - part * b
    return None


def _degree(term: _Term) -> tuple[int, Any]:
    return len(term), [*map(_order, term)]


def _floor_quotient(a: Length, b: Length) -> Length:
    if b == 0:
        raise ZeroDivisionError("a length is divided by 0")
    exact = quotient(a, b)
    return symbolic(_Opaque("//", a, b)) if exact is None else exact


def lowest(n: Length) -> float:
    """A number that the length is never below."""
    total = 0.0
    for term, coefficient in _terms(n).items():
        bounds = [*map(_lowest_factor, term)]
        if term and (coefficient < 0 or min(bounds) < 0):
            return -inf
        total += coefficient * prod(bounds)
    return total


def _lowest_factor(x: Symbol | _Opaque) -> float:
    if isinstance(x, Symbol):
        return 1
    left, right = lowest(x.left), lowest(x.right)
    if x.operator != "//":
        return min(left, right) if x.operator == "min" else max(left, right)
    if left < 0 or right < 1:
        return -inf
    return left // right if isinstance(x.right, int) else 0


def smaller(a: Length, b: Length) -> Length:
    return a if lowest(b - a) >= 0 else b if lowest(a - b) >= 0 else symbolic(_Opaque("min", a, b))


def larger(a: Length, b: Length) -> Length:
    return b if lowest(b - a) >= 0 else a if lowest(a - b) >= 0 else symbolic(_Opaque("max", a, b))


def symbols(n: Length) -> list[Symbol]:
    return [x for x in _tokens_of(n) if isinstance(x, Symbol)]


def substituted(n: Length, values: Mapping[Symbol, int]) -> Length:
    if not any(x in values for x in symbols(n)):
        return n
    operators = {**ops.OPERATORS, "min": smaller, "max": larger}
    stack: list[Length] = []
    for x in _tokens_of(n):
        if isinstance(x, str):
            stack[-2:] = [operators[x](*stack[-2:])]
        else:
            stack.append(values.get(x, symbolic(x)) if isinstance(x, Symbol) else x)
    return stack[0]


def lengths_of(operand: Operand) -> list[Length]:
    """The lengths of an operand's static axes, in CNTK's order."""
    return [n if n > 0 else symbolic(Symbol(operand, axis)) for axis, n in enumerate(shape_of(operand))]


def _formulas(lengths: Iterable[Length], operands: list[Operand]) -> list[str]:
    """The lengths as the operations take them. What they are read from is added to the operands."""

    def text(token: Any) -> str:
        if not isinstance(token, Symbol):
            return str(token)
        operand, axis = token.source()
        if not any(x.var is operand.var for x in operands):
            operands.append(operand)
        return f"{[x.var for x in operands].index(operand.var)}:{axis}"

    return [" ".join(map(text, _tokens_of(n))) for n in lengths]


def as_number(n: Polynomial, dtype: DataType) -> Operand:
    """A scalar that is the length."""
    operands: list[Operand] = []
    (formula,) = _formulas([n], operands)
    return operation(ops.LENGTH, operands, "", length=formula, newDataType=int(dtype))


def positions(n: Polynomial, dtype: DataType) -> Operand:
    """A vector of the numbers from 0 to below the length."""
    operands: list[Operand] = []
    (formula,) = _formulas([n], operands)
    return operation(ops.POSITIONS, operands, "", length=formula, newDataType=int(dtype))


def reshaped(x: Operand, have: Sequence[Length], want: Sequence[Length]) -> Operand:
    """From one shape to another, both in CNTK's order, and by CNTK's own Reshape if that can do it."""
    if list(have) == list(want):
        return x
    if all(isinstance(n, int) for n in want):
        return Reshape(x, _inferring(want))
    ranges = _changed_ranges(have, want)
    if any(sum(isinstance(n, Polynomial) for n in part) > 1 for _, _, part in ranges):
        operands = [x]
        formulas = _formulas(want, operands)
        return operation(ops.RESHAPE_TO, operands, "", lengths=formulas)
    for begin, end, part in reversed(ranges):
        x = Reshape(x, _inferring(part), Axis(begin), Axis(end))
    return x


def _inferring(lengths: Iterable[Length]) -> list[int]:
    return [n if isinstance(n, int) else INFERRED for n in lengths]


def _changed_ranges(
    have: Sequence[Length], want: Sequence[Length]
) -> list[tuple[int, int, Sequence[Length]]]:
    """The shortest ranges of axes that can be reshaped apart from the others, each with its new lengths."""
    ends = {product(want[:j]): j for j in range(len(want))}
    cuts = {ends[size]: i for i in range(len(have)) if (size := product(have[:i])) in ends}
    bounds = [(0, 0), *cuts.items(), (len(want), len(have))]
    ranges = [(i, k, want[j:m]) for (j, i), (m, k) in itertools.pairwise(bounds)]
    return [(begin, end, part) for begin, end, part in ranges if list(have[begin:end]) != list(part)]
