"""Works out from a lowered graph whether gradient accumulation is exact, and what each micro-batch adds.

The analysis is on IR primitives, so it knows no operation. It refuses a graph that couples samples: one
that combines a tensor's rows other than by summing them, or that gives a sample something that depends on
such a sum or on the number of samples.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import HostCall, Matmul, PutAlong, TakeAlong, TopK
from cntk_bridge.compiler.ir.symbolic import Size
from cntk_bridge.compiler.ir.tensor import Tensor, cast, nodes, unshaped, where, with_sources
from cntk_bridge.graph.nodes import Node
from cntk_bridge.graph.walk import Flat, primitive_op
from cntk_bridge.ops.lowering_context import Derived
from cntk_bridge.runtime.lowering import Lowered

# Custom calls that treat each row alone. Any other couples samples, unless it is given the sequence layout.
# A user function is taken to be one of them.
_ROW_BY_ROW = (HostCall, Matmul, TopK, TakeAlong, PutAlong)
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
    """How a tensor depends on the minibatch."""

    NOTHING = 0  # it is the same for every batch
    COUNT = 1  # only the number of samples
    SUM = 2  # it is a sum over the samples
    FUNCTION_OF_SUMS = 3
    SAMPLES = 4  # it has rows for each sample


def _refusal(reason: str) -> ValueError:
    return ValueError(f"This graph's minibatches cannot be divided into subdivisions or shares: {reason}.")


def check_graph(graph: Flat) -> None:
    """Refuse a graph whose micro-batches would go wrong even before they are lowered."""
    for var in graph.variables:
        node = var.owner
        op = primitive_op(node) if node else None
        if not node or not op or not op.lay_out:
            continue
        if not any(x.signature.axes for x in graph.operands(var)):
            raise _refusal(f"{node} makes a whole batch out of one tensor")
        for x in graph.below([node.inputs[i] for i in op.lay_out.needs(node)]).variables:
            if x.owner and x.signature.axes and "rngSeed" in x.owner.attributes:
                raise _refusal(f"the steps that {node} selects depend on the random numbers of {x.owner}")
    if not any(var.signature.axes for var in graph.variables):
        raise _refusal("no input has a batch axis")


def uses_sequence_layout(lowered: Lowered) -> bool:
    """Whether any formula needs to know where sequences begin and end."""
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
    """Classifies every tensor by `DependsOn`. The constructor raises if the graph couples samples.

    `minibatch_counts` maps each scalar that counts a micro-batch's samples to the whole minibatch's count.
    `is_first` is 1 in the minibatch's first micro-batch, and 0 in the others.
    """

    def __init__(self, lowered: Lowered, minibatch_counts: Mapping[Tensor, Tensor], is_first: Tensor) -> None:
        self._context = lowered.context
        self._minibatch_counts = minibatch_counts
        self._is_first = is_first
        self._depends_on: dict[Tensor, DependsOn] = {}
        self._origins: dict[Tensor, Node | None] = {}  # the node that each came from, for error messages
        for var in lowered.graph.variables:
            self._classify([lowered.tensor(var)], var.owner)
        self._classify(self._context.program.updates.values(), None)

    def _sources(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.sources[1:] if x in self._context.per_micro_batch else x.sources

    def _classify(self, roots: Iterable[Tensor], origin: Node | None) -> None:
        for x in postorder(roots, lambda x: () if x in self._depends_on else self._sources(x)):
            if x not in self._depends_on:
                self._origins[x] = origin
                self._depends_on[x] = self._dependence_of(x)

    def _dependence_of(self, x: Tensor) -> DependsOn:
        kinds = {self._depends_on[source] for source in self._sources(x)}
        if x.op is Opcode.CUSTOM_GRADIENT and not _has_samples(x):  # its operands matter only to the gradient
            kinds = {self._depends_on[source] for source in self._sources(x)[:1]}
        if not _has_samples(x) and DependsOn.SAMPLES not in kinds:
            kind = DependsOn.COUNT if x in self._minibatch_counts else max(kinds, default=DependsOn.NOTHING)
            return DependsOn.FUNCTION_OF_SUMS if kind == DependsOn.SUM else kind
        if kinds - {DependsOn.NOTHING, DependsOn.SAMPLES}:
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
        """The error for a tensor that couples samples. It names the node, and any sum that led to it."""
        below = postorder([x], self._sources_until_sums)[:-1]
        origins = (self._origins[y] for y in below if self._depends_on[y] == DependsOn.SUM)
        origin = next((node for node in origins if node is not self._origins[x]), None)
        after = f" (after {origin} over the batch)" if origin else ""
        return _refusal(f"{self._origins[x]} {how}{after}")

    def _sources_until_sums(self, x: Tensor) -> tuple[Tensor, ...]:
        """A tensor's sources, for a traversal that stops at sums and at tensors with samples."""
        return () if self._depends_on.get(x) in (DependsOn.SUM, DependsOn.SAMPLES) else x.sources

    def once(self, x: Tensor) -> Tensor:
        """A value that all micro-batches have, zeroed in all but the first so that it is summed once."""
        return where(cast(self._is_first, x.dtype), x, 0)

    def summands(self, roots: Iterable[Tensor]) -> dict[Tensor, Tensor]:
        """Each tensor whose total `from_totals` needs for these roots, and a micro-batch's term of it."""
        below = postorder(roots, self._value_sources)
        # The update is given neither fed arrays nor free lengths.
        given = {*self._context.program.fed, *(x for x in below if isinstance(x.attr, Size))}
        return {
            x: self.once(x) if x in given else x
            for x in below
            if self._depends_on[x] == DependsOn.SUM or x in given
        }

    def _value_sources(self, x: Tensor) -> tuple[Tensor, ...]:
        return (
            self._sources_until_sums(x)[:1] if x.op is Opcode.CUSTOM_GRADIENT else self._sources_until_sums(x)
        )

    def from_totals(self, root: Tensor, totals: Mapping[Tensor, Tensor]) -> Tensor:
        """Rebuild a tensor without samples on the totals, which gives its value for the whole minibatch."""
        done = {**self._minibatch_counts, **totals}
        for x in postorder([root], self._value_sources):
            if x not in done:
                sources = [done[source] for source in self._value_sources(x)]
                done[x] = sources[0] if x.op is Opcode.CUSTOM_GRADIENT else with_sources(x, sources)
        return done[root]

    def objective(self, loss: Tensor, parameters: Collection[Tensor]) -> Tensor:
        """What to differentiate in each micro-batch, so that the gradients add up to those of the loss."""
        terms: dict[Tensor, Tensor] = {}  # each tensor's counterpart in one micro-batch
        gradient_only: set[Tensor] = set()  # those whose gradients add up, but whose values do not

        def additive_term(x: Tensor) -> Tensor:
            return self.once(terms[x]) if self._is_shared(x) else terms[x]

        def sources(x: Tensor) -> tuple[Tensor, ...]:
            return x.sources[1:] if _passes_gradient(x) else self._sources_until_sums(x)

        for x in postorder([loss], sources):
            if _passes_gradient(x):
                terms[x] = terms[x.sources[1]]
                gradient_only.add(x)
            elif self._depends_on[x] == DependsOn.FUNCTION_OF_SUMS:
                if _is_additive(x):
                    terms[x] = with_sources(x, map(additive_term, x.sources))
                else:
                    self._check_linear(x)
                    terms[x] = with_sources(x, [terms[source] for source in x.sources])
                if gradient_only.intersection(x.sources):
                    gradient_only.add(x)
                    self._check_factors(x, parameters)
            elif x in self._minibatch_counts:
                terms[x] = self._minibatch_counts[x]
            else:
                terms[x] = with_sources(x, [terms[source] for source in sources(x)] or x.sources)
        return additive_term(loss)

    def _is_shared(self, x: Tensor) -> bool:
        """Whether every micro-batch has the same value of it, once counts are the whole minibatch's."""
        return self._depends_on[x] <= DependsOn.COUNT

    def _check_linear(self, x: Tensor) -> None:
        """A function of sums can be computed for each micro-batch only if it is linear in them."""
        of_sums = (DependsOn.SUM, DependsOn.FUNCTION_OF_SUMS)
        positions = [i for i, source in enumerate(x.sources) if self._depends_on[source] in of_sums]
        if x.op is Opcode.MUL or isinstance(x.attr, Matmul):
            is_linear = len(positions) == 1
        else:
            is_linear = x.op in (Opcode.DIV, Opcode.CUSTOM_GRADIENT) and positions == [0]
        if not is_linear:
            raise self._coupled(x, "makes the loss other than a sum or a mean over the samples")

    def _check_factors(self, x: Tensor, parameters: Collection[Tensor]) -> None:
        """A parameter's gradient must not need a value that the micro-batches do not add up to."""
        factors = [] if _is_additive(x) else [source for source in x.sources if self._is_shared(source)]
        if any(y in parameters for y in nodes(factors)):
            raise self._coupled(x, "multiplies a parameter by a figure of the whole minibatch")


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
