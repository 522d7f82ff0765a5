"""Reads from a lowered graph whether a minibatch can be processed in parts, and what each part adds.

Nothing here knows an operation. Samples are coupled where a formula brings the rows of a tensor together
other than by a sum, or gives a sample something that depends on such a sum or on the number of samples.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import Matmul, PutAlong, TakeAlong, TopK
from cntk_bridge.compiler.ir.tensor import Tensor, cast, nodes, unshaped, where, with_sources
from cntk_bridge.graph.nodes import Node
from cntk_bridge.graph.walk import Flat, primitive_op
from cntk_bridge.ops.lowering_context import Derived
from cntk_bridge.runtime.lowering import Lowered

# Any other routine must be told where the sequences lie, or it is taken to look at the whole minibatch.
_ROW_BY_ROW = (Matmul, TopK, TakeAlong, PutAlong)
_ADDITIVE = frozenset(
    {
        Opcode.RESHAPE,
        Opcode.EXPAND,
        Opcode.MATERIALIZE,
        Opcode.CAST,
        Opcode.NEG,
        Opcode.ADD,
        Opcode.SUB,
        Opcode.CONCAT,
    }
)


class DependsOn(IntEnum):
    """What a tensor depends on."""

    FIXED = 0  # no sample
    COUNTED = 1  # only their number
    SUM = 2  # it is a sum over them
    WHOLE = 3  # it is a function of such sums
    SAMPLES = 4  # it has rows for each


def _refusal(reason: str) -> ValueError:
    return ValueError(f"This graph's minibatches cannot be divided into subdivisions or shares: {reason}.")


def check_graph(graph: Flat) -> None:
    """Refuse what would go wrong in a part before it is even lowered."""
    for var in graph.variables:
        if not (node := var.owner) or not (op := primitive_op(node)) or not op.lay_out:
            continue
        if not any(x.signature.axes for x in graph.operands(var)):
            raise _refusal(f"{node} makes a whole batch out of one tensor")
        for x in graph.below([node.inputs[i] for i in op.lay_out.needs(node)]).variables:
            if x.owner and x.signature.axes and "rngSeed" in x.owner.attributes:
                raise _refusal(f"the steps that {node} selects depend on the random numbers of {x.owner}")
    if not any(var.signature.axes for var in graph.variables):
        raise _refusal("no input has a batch axis")


def looks_along_time(lowered: Lowered) -> bool:
    """Whether any formula has asked where sequences begin and end."""
    return bool(lowered.context.assumed) or any(map(_is_layout, lowered.context.program.fed))


def _is_layout(x: Tensor) -> bool:
    return unshaped(x).op is Opcode.ARRAY and isinstance(unshaped(x).attr, Derived)


def _has_samples(x: Tensor) -> bool:
    return isinstance(x.size, Dim)


def _is_sum(x: Tensor) -> bool:
    """Whether a primitive adds up whatever axes its result lacks."""
    if x.op is Opcode.SCATTER_ADD:
        return x.sources[0].is_const(0)
    return (x.op is Opcode.REDUCE and x.attr.reducer == "sum") or isinstance(x.attr, Matmul)


class Dependence:
    """Making one refuses a graph that couples samples.

    `whole` has the number of samples in the whole minibatch for each scalar that counts those in a part.
    `lead` is 1 in one part of the minibatch, and 0 in the others.
    """

    def __init__(self, lowered: Lowered, whole: Mapping[Tensor, Tensor], lead: Tensor) -> None:
        self._context, self._whole, self._lead = lowered.context, whole, lead
        self._kinds: dict[Tensor, DependsOn] = {}
        self._makers: dict[Tensor, Node | None] = {}
        for var in lowered.graph.variables:
            self._classify([lowered.tensor(var)], var.owner)
        self._classify(self._context.program.updates.values(), None)

    def _sources(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.sources[1:] if x in self._context.per_micro_batch else x.sources

    def _classify(self, roots: Iterable[Tensor], maker: Node | None) -> None:
        for x in postorder(roots, lambda x: () if x in self._kinds else self._sources(x)):
            if x not in self._kinds:
                self._makers[x] = maker
                self._kinds[x] = self._kind(x)

    def _kind(self, x: Tensor) -> DependsOn:
        kinds = {self._kinds[source] for source in self._sources(x)}
        if x.op is Opcode.CUSTOM_GRADIENT and not _has_samples(x):  # its operands matter only to the gradient
            kinds = {self._kinds[source] for source in self._sources(x)[:1]}
        if not _has_samples(x) and DependsOn.SAMPLES not in kinds:
            kind = DependsOn.COUNTED if x in self._whole else max(kinds, default=DependsOn.FIXED)
            return DependsOn.WHOLE if kind == DependsOn.SUM else kind
        if kinds - {DependsOn.FIXED, DependsOn.SAMPLES}:
            raise self._coupled(x, "gives each sample a result that depends on the others")
        if not _has_samples(x):
            if not _is_sum(x):
                raise self._coupled(x, "combines the samples other than by summing them")
            return DependsOn.SUM
        if (
            x.op is Opcode.CUSTOM_CALL
            and not isinstance(x.attr, _ROW_BY_ROW)
            and not any(map(_is_layout, x.sources))
        ):
            raise self._coupled(x, "compares samples with each other")
        return DependsOn.SAMPLES

    def _coupled(self, x: Tensor, how: str) -> ValueError:
        below = postorder([x], self._above_sums)[:-1]
        origins = (self._makers[y] for y in below if self._kinds[y] == DependsOn.SUM)
        origin = next((node for node in origins if node is not self._makers[x]), None)
        return _refusal(f"{self._makers[x]} {how}" + f" (after {origin} over the batch)" * bool(origin))

    def _above_sums(self, x: Tensor) -> tuple[Tensor, ...]:
        """The sources of a tensor that the whole minibatch has one of."""
        return () if self._kinds.get(x) in (DependsOn.SUM, DependsOn.SAMPLES) else x.sources

    def once(self, x: Tensor) -> Tensor:
        """Something that every part has, in the form that adds up to it over the parts."""
        return where(cast(self._lead, x.dtype), x, 0)

    def summands(self, roots: Iterable[Tensor]) -> dict[Tensor, Tensor]:
        """What `from_totals` has to be given, and what each part adds to it."""
        fed = set(self._context.program.fed)
        below = postorder(roots, self._value_sources)
        return {
            x: self.once(x) if x in fed else x for x in below if self._kinds[x] == DependsOn.SUM or x in fed
        }

    def _value_sources(self, x: Tensor) -> tuple[Tensor, ...]:
        return self._above_sums(x)[:1] if x.op is Opcode.CUSTOM_GRADIENT else self._above_sums(x)

    def from_totals(self, root: Tensor, totals: Mapping[Tensor, Tensor]) -> Tensor:
        """The value that a tensor without samples has for the whole minibatch."""
        done = {**self._whole, **totals}
        for x in postorder([root], self._value_sources):
            if x not in done:
                sources = [done[source] for source in self._value_sources(x)]
                done[x] = sources[0] if x.op is Opcode.CUSTOM_GRADIENT else with_sources(x, sources)
        return done[root]

    def objective(self, loss: Tensor, targets: Collection[Tensor]) -> Tensor:
        """What to differentiate in each part, so that the parts' gradients add up to those of the loss."""
        parts: dict[Tensor, Tensor] = {}
        gradient_only: set[Tensor] = set()  # those whose values do not add up

        def own(x: Tensor) -> Tensor:
            return self.once(parts[x]) if self._kinds[x] <= DependsOn.COUNTED else parts[x]

        for x in postorder([loss], lambda x: x.sources[1:] if _passes_gradient(x) else self._above_sums(x)):
            if _passes_gradient(x):
                parts[x] = parts[x.sources[1]]
                gradient_only.add(x)
            elif self._kinds[x] == DependsOn.WHOLE:
                parts[x] = self._linear(x, own, parts.__getitem__)
                if gradient_only.intersection(x.sources):
                    gradient_only.add(x)
                    factors = [
                        y for y in x.sources if self._kinds[y] <= DependsOn.COUNTED and not _is_additive(x)
                    ]
                    if any(y in targets for y in nodes(factors)):
                        raise self._coupled(x, "multiplies a parameter by a figure of the whole minibatch")
            else:
                sources = map(parts.__getitem__, x.sources) if self._above_sums(x) else x.sources
                parts[x] = self._whole.get(x) or with_sources(x, sources)
        return own(loss)

    def _linear(self, x: Tensor, own: Callable[[Tensor], Tensor], same: Callable[[Tensor], Tensor]) -> Tensor:
        """One part's term of a function of sums, which must be linear in them."""
        summed = [
            i for i, source in enumerate(x.sources) if self._kinds[source] in (DependsOn.SUM, DependsOn.WHOLE)
        ]
        if _is_additive(x):
            return with_sources(x, map(own, x.sources))
        product = x.op is Opcode.MUL or isinstance(x.attr, Matmul)
        if (product and len(summed) == 1) or (x.op in (Opcode.DIV, Opcode.CUSTOM_GRADIENT) and summed == [0]):
            return with_sources(x, map(same, x.sources))
        raise self._coupled(x, "makes the loss other than a sum or a mean over the samples")


def _is_additive(x: Tensor) -> bool:
    """Whether a primitive gives the sum of its results when it is given the sum of its operands."""
    if x.op is Opcode.VIEW:
        return not x.attr.fill
    return x.op in _ADDITIVE or (x.op is Opcode.REDUCE and x.attr.reducer == "sum")


def _passes_gradient(x: Tensor) -> bool:
    """Whether a tensor without samples hands its gradient on as it is, whatever its value."""
    if (
        x.op is not Opcode.CUSTOM_GRADIENT
        or len(x.sources) != 2
        or _has_samples(x)
        or x.sources[1].shape != x.shape
    ):
        return False
    return list(x.attr(x, x, x.sources[1])) == [x]
