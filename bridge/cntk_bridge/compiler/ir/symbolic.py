"""Symbolic sizes: whole numbers that follow from a program's free lengths, such as (height + 1) // 2.

A `Size` is a polynomial in canonical form, so `==` says whether two are the same formula, and not whether
they happen to be equal in one minibatch. Arithmetic that leaves no symbol gives a plain `int`.

An ordering that the formulas do not decide is answered for the minibatch that is being lowered, and recorded
as a *guard* on the plan. The compiler has no minibatch, so it asks `always` and `nominal` instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import lru_cache, reduce
from math import ceil, gcd, inf, prod
from operator import add, mul
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

# Heuristics choose algorithms as if each free length were this.
_NOMINAL = 256


class _Atom(NamedTuple):
    """With a divisor of 1, the free length of that number. Otherwise a quotient, which is rounded down."""

    divisor: int
    of: Any  # a number, or the dividend's terms, whose coefficients all lie in [0, divisor)


Lengths = Sequence[int] | Mapping[int, int]  # the free lengths, by their numbers
_Monomial = tuple[_Atom, ...]
_Terms = tuple[tuple[_Monomial, int], ...]  # the highest degree first


class NeedsNumber(Exception):
    """Some code can only work with a plain number, so the plan must be specialised to these free lengths."""

    def __init__(self, *sizes: int) -> None:
        super().__init__(f"a plain number is needed in place of {', '.join(map(repr, sizes))}")
        self.symbols = symbols(sizes)


# To a type checker a Size is an int, since nearly all code that computes with lengths takes either.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Size(_Number):
    """`symbol` makes the first ones, and arithmetic the rest."""

    __slots__ = () if TYPE_CHECKING else ("_evaluate", "_hash", "terms")
    __array_ufunc__ = None  # NumPy's integers must leave the arithmetic to this class.

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self._evaluate: Callable[[Lengths], int] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __repr__(self) -> str:
        return f"<{_text(self.terms, 'n{}'.format)}>"

    def at(self, lengths: Lengths) -> int:
        """The value for these free lengths. Each new minibatch asks for it, so it is compiled."""
        if self._evaluate is None:
            self._evaluate = _compiled(self.terms)
        return self._evaluate(lengths)

    def __add__(self, other: Any) -> Any:
        if type(other) is int and not other:
            return self
        return _sum(self.terms, _terms(other)) if self._takes(other) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if type(other) is int and other == 1:
            return self
        return _product(self.terms, _terms(other)) if self._takes(other) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if self._takes(other) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        if not self._takes(other):
            return NotImplemented
        if not isinstance(other, Size) and other > 0:
            return _floor_quotient(self.terms, int(other))
        if (quotient := exact_quotient(self, other)) is None:
            raise NeedsNumber(self, other)
        return quotient

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __ge__(self, other: Any) -> Any:
        if isinstance(other, float) and abs(other) == inf:
            return other < 0
        return _holds(self - other) if self._takes(other) else NotImplemented

    def __le__(self, other: Any) -> Any:
        return -self >= -other if isinstance(other, float) or self._takes(other) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return not self >= other if isinstance(other, float) or self._takes(other) else NotImplemented

    def __gt__(self, other: Any) -> Any:
        return not self <= other if isinstance(other, float) or self._takes(other) else NotImplemented

    def __bool__(self) -> bool:
        return not equal(self, 0)

    def _takes(self, other: object) -> bool:
        if isinstance(other, float | Fraction):
            raise NeedsNumber(self)
        return hasattr(other, "__index__")

    def _refuse(self, *_: Any) -> NoReturn:
        raise NeedsNumber(self)

    if not TYPE_CHECKING:
        __index__ = __float__ = __str__ = __format__ = __abs__ = __pow__ = _refuse
        __truediv__ = __rfloordiv__ = __rmod__ = __rdivmod__ = __rtruediv__ = _refuse


def symbol(number: int) -> int:
    """One of a program's free lengths, which is at least 1."""
    return Size((((_Atom(1, number),), 1),))


def _terms(n: int) -> _Terms:
    return n.terms if isinstance(n, Size) else (((), int(n)),) if n else ()


def _collected(terms: Iterable[tuple[_Monomial, int]]) -> int:
    sums: dict[_Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted((x for x in sums.items() if x[1]), key=lambda x: (-len(x[0]), x[0]))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    return Size(tuple(kept))


@lru_cache(maxsize=4096)
def _sum(a: _Terms, b: _Terms) -> int:
    return _collected((*a, *b))


@lru_cache(maxsize=4096)
def _product(a: _Terms, b: _Terms) -> int:
    return _collected((tuple(sorted(x + y)), m * n) for x, m in a for y, n in b)


def _floor_quotient(terms: _Terms, divisor: int) -> int:
    """What divides evenly is taken out. So a quotient's dividend is never negative."""
    whole = _collected((x, n // divisor) for x, n in terms)
    rest = _collected((x, n % divisor) for x, n in terms)
    if not isinstance(rest, Size):
        return whole
    common = gcd(divisor, *(n for x, n in rest.terms if x))
    if common > 1:
        return whole + _collected((x, n // common) for x, n in rest.terms) // (divisor // common)
    for monomial, coefficient in rest.terms:
        if coefficient == 1 and len(monomial) == 1 and (inner := monomial[0]).divisor > 1:
            # (a // m + b) // n is (a + b m) // (m n).
            others = _collected(x for x in rest.terms if x[0] != monomial)
            dividend: int = Size(inner.of) + others * inner.divisor
            return whole + dividend // (inner.divisor * divisor)
    quotient: int = Size((((_Atom(divisor, rest.terms),), 1),))
    return whole + quotient


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The quotient, if the division leaves no remainder whatever the free lengths."""
    if type(dividend) is int and type(divisor) is int:
        return None if dividend % divisor else dividend // divisor
    return _exact_quotient(dividend, divisor)


@lru_cache(maxsize=4096)
def _exact_quotient(dividend: int, divisor: int) -> int | None:
    leading, scale = _terms(divisor)[0]
    quotient = 0
    while dividend != 0:
        monomial, coefficient = _terms(dividend)[0]
        left = list(monomial)
        for atom in leading:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % scale:
            return None
        term = _collected([(tuple(left), coefficient // scale)])
        quotient += term
        dividend -= term * divisor
    return quotient


def common_factor(a: int, b: int) -> int:
    """The greatest common divisor of numbers. For sizes it is one of them, or else a number."""
    if type(a) is type(b) is int:
        return gcd(a, b)
    for small, large in ((a, b), (b, a)):
        if isinstance(small, Size) and small.terms[0][1] > 0 and exact_quotient(large, small) is not None:
            return small
    return gcd(*(n for _, n in (*_terms(a), *_terms(b))))


def least(n: int) -> float:
    """A lower bound, whatever the free lengths."""
    return _least(n.terms) if isinstance(n, Size) else n


def always(n: int) -> bool:
    """Whether it is certain that n >= 0."""
    return least(n) >= 0


@lru_cache(maxsize=4096)
def _least(terms: _Terms) -> float:
    return max(_termwise_least(terms), _least_without_rounding(terms))


def _termwise_least(terms: Iterable[tuple[_Monomial, Any]]) -> Any:
    total = 0
    for monomial, coefficient in terms:
        if monomial and coefficient < 0:
            return -inf
        total += coefficient * prod(
            1 if x.divisor == 1 else _termwise_least(x.of) // x.divisor for x in monomial
        )
    return total


def _least_without_rounding(terms: _Terms) -> float:
    """Each quotient is replaced by the fraction that bounds it, so that x - 2 (x // 2) comes to 0."""
    sums: dict[_Monomial, Fraction] = {monomial: Fraction(n) for monomial, n in terms}
    while quotients := [x for x in sums if len(x) == 1 and x[0].divisor > 1]:
        ((divisor, dividend),) = quotients[-1]
        scale = sums.pop(quotients[-1]) / divisor
        for monomial, n in (*dividend, ((), 1 - divisor if scale > 0 else 0)):
            sums[monomial] = sums.get(monomial, 0) + n * scale
    bound = _termwise_least(sums.items())
    return float(bound if bound == -inf else ceil(bound))


def settled(n: int) -> int:
    """A plain number if the bounds leave only one value, as for (x % 2) // 2."""
    return int(least(n)) if isinstance(n, Size) and least(n) == -least(-n) else n


def grows(n: int) -> bool:
    """Whether a length never falls as a free length grows. Memory is planned for free lengths rounded up."""
    return not isinstance(n, Size) or all(c > 0 for x, c in n.terms if len(x) == len(n.terms[0][0]))


def nominal(n: int) -> int:
    """A typical value, for heuristics. It is not that of any minibatch, so results never depend on one."""
    return n.at([_NOMINAL] * (max(symbols([n])) + 1)) or 1 if isinstance(n, Size) else n


def symbols(sizes: Iterable[object]) -> list[int]:
    """The numbers of the free lengths that they depend on."""
    return sorted({number for n in sizes if isinstance(n, Size) for number in _symbols(n.terms)})


def _symbols(terms: _Terms) -> Iterator[int]:
    for atom in (atom for monomial, _ in terms for atom in monomial):
        yield from [atom.of] if atom.divisor == 1 else _symbols(atom.of)


def evaluated(n: int, length: Callable[[int], Any]) -> Any:
    """The formula in a code generator's numbers, which need +, * and //. `length` gives a free length."""
    return _evaluated(n.terms, length) if isinstance(n, Size) else n


def _evaluated(terms: _Terms, length: Callable[[int], Any]) -> Any:
    def value(monomial: _Monomial, coefficient: int) -> Any:
        factors = [
            length(x.of) if x.divisor == 1 else _evaluated(x.of, length) // x.divisor for x in monomial
        ]
        return reduce(mul, factors if coefficient == 1 and factors else [*factors, coefficient])

    return reduce(add, (value(*term) for term in terms))


def formula(n: int, length: Callable[[int], str], division: str = "//") -> str:
    """The formula as source code. No dividend is negative, so C's division will do too."""
    return f"({_text(n.terms, length, division)})" if isinstance(n, Size) else str(n)


def _text(terms: _Terms, length: Callable[[int], str], division: str = "//") -> str:
    def text(x: _Atom) -> str:
        return (
            length(x.of) if x.divisor == 1 else f"(({_text(x.of, length, division)}) {division} {x.divisor})"
        )

    products = (" * ".join([*map(text, x), str(n)] if n != 1 or not x else map(text, x)) for x, n in terms)
    return " + ".join(products)


@lru_cache(maxsize=4096)
def _compiled(terms: _Terms) -> Any:
    return eval(f"lambda n: {_text(terms, 'n[{}]'.format)}")  # The text has nothing but numbers and signs.


class Guards:
    """The free lengths of the minibatch being lowered, and what the lowering has relied on about them."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        # Each formula without its constant term, and the least that it may be.
        self._floors: dict[Size, int] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _guards.set(self)
        try:
            yield
        finally:
            _guards.reset(token)

    def decide(self, n: Size) -> bool:
        """Whether n >= 0, which from now on the plan relies on."""
        holds = n.at(self.lengths) >= 0
        true = n if holds else -1 - n
        varying = Size(tuple(x for x in true.terms if x[0]))
        floor = varying - true
        self._floors[varying] = max(floor, self._floors.get(varying, floor))
        return holds

    def hold(self, lengths: Lengths) -> bool:
        return all(n.at(lengths) >= floor for n, floor in self._floors.items())


_guards: ContextVar[Guards | None] = ContextVar("guards", default=None)


def _holds(n: int) -> bool:
    if always(n) or always(-1 - n):
        return always(n)
    if (guards := _guards.get()) is None or not isinstance(n, Size):
        raise NeedsNumber(n)
    return guards.decide(n)


def equal(a: int, b: int) -> bool:
    """Whether two lengths are equal in this minibatch. The plan is then for others where that is so too."""
    return a == b or (a >= b and a <= b)


def pinned(n: int) -> int:
    """The value in this minibatch, for a size that takes only a few. Each needs a plan."""
    if not isinstance(n := settled(n), Size):
        return n
    if (guards := _guards.get()) is None:
        raise NeedsNumber(n)
    value = n.at(guards.lengths)
    equal(n, value)
    return value
