"""ONNX's recurrent operators and Scan, as loops that PastValue or FutureValue closes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cntk_bridge.api.function import Function
from cntk_bridge.api.functions import activations as act
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.functions.delay import FutureValue, PastValue
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.functions.matmul import TransposeTimes
from cntk_bridge.api.functions.sequences import ReconcileDynamicAxes, SequenceFirst, SequenceLast
from cntk_bridge.api.functions.shaping import Slice, Splice, UnpackBatch
from cntk_bridge.api.variable import Operand, handle
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Signature, VariableKind
from cntk_bridge.graph.walk import leaves
from cntk_bridge.onnx.importer import layout, sequences
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.shaping import cut
from cntk_bridge.onnx.importer.tensors import AlongDynamicAxis, ImportedTensor, Place, require
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import NDShape

Activation = Callable[[Formula], Formula]
# For each activation: its formula, and the defaults of the settings that it takes, alpha first.
_ACTIVATIONS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (lambda x, alpha: x.then(lambda y: act.ELU(y, alpha)), (1,)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: x.then(lambda y: act.LeakyReLU(y, alpha)), (0.01,)),
    "relu": (lambda x: x.then(act.ReLU), ()),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).then(act.Tanh) * alpha, (1, 1)),
    "sigmoid": (lambda x: x.then(act.Sigmoid), ()),
    "softplus": (lambda x: x.then(act.Softplus), ()),
    "softsign": (lambda x: x.then(act.Softsign), ()),
    "tanh": (lambda x: x.then(act.Tanh), ()),
    "thresholdedrelu": (lambda x, alpha: (x > alpha) * x, (1,)),
}


def _placeholder(lengths: Sequence[Any], like: Operand) -> Operand:
    """For a state with these static lengths, in ONNX's order, on the sequence of `like`."""
    require(all(isinstance(n, int) for n in lengths), "a state with a free dimension")
    own = like.var.signature
    return handle(leaf(VariableKind.Placeholder, Signature(NDShape(lengths[::-1]), own.dtype, own.axes)))


def _close(
    before: Sequence[Operand], results: Sequence[Operand], initial: Sequence[Operand], backwards: bool
) -> None:
    """Make each placeholder the delayed value of the result in its position."""
    delay = FutureValue if backwards else PastValue
    graph = Function.Combine(results)
    used = set(leaves(graph.node))
    delayed = [delay(new, first) for new, first in zip(results, initial, strict=False)]
    graph.ReplacePlaceholders({old: new for old, new in zip(before, delayed, strict=True) if old.var in used})


@dataclass
class _Cell:
    """One direction of a layer. Its methods take the projected input and the states, and give the next."""

    size: int
    weights: Operand
    bias: Formula | None  # the recurrent one, if it has not been added to the input's
    peepholes: Formula | None
    activations: list[Activation]
    settings: dict[str, Any]

    def _part(self, x: Formula, first: int, count: int = 1, axis: int = 0) -> Formula:
        return x.then(lambda y: Slice(y, [Axis(axis)], [first * self.size], [(first + count) * self.size]))

    def _times(self, h: Formula, *part: int) -> Formula:
        weights = Formula(self.weights, h.dtype)
        return (self._part(weights, part[0], part[1], axis=1) if part else weights).then(TransposeTimes, h)

    def _activated(self, which: int, x: Formula) -> Formula:
        limit = self.settings.get("clip")
        return self.activations[which](x if limit is None else x.clip(-limit, limit))

    def rnn(self, x: Formula, h: Formula) -> list[Formula]:
        return [self._activated(0, x + self._times(h))]

    def lstm(self, x: Formula, h: Formula, c: Formula) -> list[Formula]:
        summed = x + self._times(h)

        def gate(k: int, state: Formula) -> Formula:
            own = self._part(summed, k)
            return self._activated(0, own + self._part(self.peepholes, k) * state if self.peepholes else own)

        entering = gate(0, c)
        staying = 1 - entering if self.settings.get("input_forget") else gate(2, c)
        c = staying * c + entering * self._activated(1, self._part(summed, 3))
        return [gate(1, c) * self.activations[2](c), c]

    def gru(self, x: Formula, h: Formula) -> list[Formula]:
        reset_last = self.settings.get("linear_before_reset")
        state = self._times(h) if reset_last else self._times(h, 0, 2)
        state = state + self.bias if self.bias else state
        update, reset = (self._activated(0, self._part(x, k) + self._part(state, k)) for k in range(2))
        remembered = reset * self._part(state, 2) if reset_last else self._times(reset * h, 2, 1)
        candidate = self._activated(1, self._part(x, 2) + remembered)
        return [candidate + update * (h - candidate)]


def _activations(names: Sequence[Any], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Any]:
    given = iter(alphas), iter(betas)
    for name in (x.decode() if isinstance(x, bytes) else x for x in names):
        require(name.lower() in _ACTIVATIONS, f"the activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(values, default) for values, default in zip(given, defaults, strict=False)]
        yield lambda x, function=function, settings=settings: function(x, *settings)


def _direction(x: ImportedTensor, index: int) -> ImportedTensor:
    return layout.squeeze(cut(x, 0, slice(index, index + 1)), [0])


def _for_each_sequence(x: ImportedTensor, axis: int, batch: Place, made: bool) -> ImportedTensor:
    """With the batch along an axis, or length 1 there. `made` says that the node has made that batch."""
    if x.is_whole_axis(x.batch, axis):
        return x
    if x.array is not None and (x.array == x.array.flat[0]).all():  # no weights, but the usual zeros
        x = x.context.known(x.array, x.name)
    if made and x.shape[axis] != 1:
        return layout.batched(x, axis)
    return layout.once(x, axis - x.rank, batch.length)


def _layer(step: Callable[..., list[Formula]], gates: int, states: int, defaults: list[str]) -> Rule:
    def rule(
        X: ImportedTensor,
        W: ImportedTensor,
        R: ImportedTensor,
        B: ImportedTensor | None = None,
        sequence_lens: ImportedTensor | None = None,
        initial_h: ImportedTensor | None = None,
        initial_c: ImportedTensor | None = None,
        P: ImportedTensor | None = None,
        **settings: Any,
    ) -> list[ImportedTensor]:
        backwards = _DIRECTIONS[settings.get("direction", "forward")]
        size = R.fixed_length(-1)
        if R.shape != [len(backwards), gates * size, settings.get("hidden_size", size)] or X.rank != 3:
            raise ValueError(f"weights of {R.shape} and an input of {X.shape} do not fit its attributes")
        given = [initial_h, initial_c][:states]
        if settings.get("layout"):
            X = layout.transpose(X, [1, 0, 2])
            given = [x and layout.transpose(x, [1, 0, 2]) for x in given]
        made = not X.dynamic
        X = layout.batched(X, 1)
        x = sequences.as_sequence(X, 0)
        assert X.batch
        dtype = x.operand.var.signature.dtype
        firsts = [y and _for_each_sequence(y, 1, X.batch, made) for y in given]
        running = sequence_lens and _running(X, x, _for_each_sequence(sequence_lens, 0, X.batch, made))
        names = settings.get("activations") or defaults * len(backwards)
        functions = [*_activations(names, *(settings.get(f"activation_{k}", ()) for k in ("alpha", "beta")))]

        def one_way(d: int) -> list[Operand]:
            def own(weights: ImportedTensor) -> Formula:
                return Formula(_direction(weights, d).operand, dtype)

            projected, bias = own(W).then(TransposeTimes, Formula(x.operand, dtype)), None
            if B:
                entering, bias = (
                    own(cut(B, 1, slice(k * gates * size, (k + 1) * gates * size))) for k in (0, 1)
                )
                if not settings.get("linear_before_reset"):
                    entering, bias = entering + bias, None
                projected = projected + entering
            cell = _Cell(
                size, own(R).operand, bias, own(P) if P else None, functions[d * len(defaults) :], settings
            )
            before = [Formula(_placeholder([size], x.operand), dtype) for _ in range(states)]
            after = step(cell, projected, *before)
            output = after[0]
            if running:
                output = running.then(lib.ElementSelect, output, 0)
                after = [running.then(lib.ElementSelect, *pair) for pair in zip(after, before, strict=True)]
            initial = [_initial_state(y, d) if y else x.number(0).operand for y in firsts]
            _close([y.operand for y in before], [y.operand for y in after], initial, backwards[d])
            last = SequenceFirst if backwards[d] else SequenceLast
            return [output.operand, *(last(y.operand) for y in after)]

        joined = [Splice(parts, Axis(1)) for parts in zip(*map(one_way, range(len(backwards))), strict=True)]
        shape = [len(backwards), X.shape[1], size]
        y = x.with_operand(joined[0], [x.shape[0], *shape], [X.batch._replace(axis=2), *x.places[1:]])
        results = [y if X.steps else sequences.padded(y, X.shape[0])]
        results += [x.with_operand(state, shape, [X.batch]) for state in joined[1:]]
        if settings.get("layout"):
            results = [layout.moved(result, -2, 0) for result in results]
        return [*map(layout.unbatched, results)] if made else results

    return rule


_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _initial_state(states: ImportedTensor, direction: int) -> Operand:
    state = _direction(states, direction)
    return (state if state.batch else layout.squeeze(state, [0])).operand


def _running(whole: ImportedTensor, x: ImportedTensor, counts: ImportedTensor) -> Formula:
    """1 at the time steps of `x` that the operator's `sequence_lens` counts."""
    if whole.steps:
        raise AlongDynamicAxis("giving lengths to sequences that have their own")
    assert whole.batch
    steps = layout.unsqueeze(x.context.positions(whole.shape[0]), [1])
    inside = layout.pointwise(lib.Less, steps, counts, dtype=x.dtype)
    if not inside.batch:
        each = ReconcileDynamicAxes(layout.squeeze(inside, [1]).operand, whole.operand)
        inside = inside.with_operand(each, whole.shape[:2], [whole.batch])
    return Formula(sequences.as_sequence(inside, 0, x.operand).operand, x.operand.var.signature.dtype)


def _without_axis(x: ImportedTensor, axis: int) -> ImportedTensor:
    """One time step of a sequence."""
    places = [p._replace(axis=p.axis - (p.axis > axis)) for p in x.places if not p.sequence]
    return x.with_operand(x.operand, [*x.shape[:axis], *x.shape[axis + 1 :]], places)


def _scan(
    *operands: ImportedTensor,
    body: Callable[..., list[ImportedTensor]],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (0,),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (0,),
) -> list[ImportedTensor]:
    require(operands[0].context.opset > 8, "the Scan of opset 8")
    require(len({*scan_input_directions, *scan_output_directions}) == 1, "a scan in both directions")
    backwards = bool(scan_input_directions[0])
    firsts, inputs = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    axes = [x.index(axis) for x, axis in zip(inputs, scan_input_axes or [0] * len(inputs), strict=True)]
    # A sequence needs a batch axis, so inputs that have none are made a batch of 1.
    made = not any(x.dynamic for x in operands)
    if made:
        inputs = tuple(_as_one_sample(x) for x in inputs)
    lead = sequences.as_sequence(inputs[0], axes[0])
    assert lead.steps
    steps = [
        _without_axis(sequences.as_sequence(x, axis, lead.operand), axis)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    initial, before = zip(*(_state(x, steps[0]) for x in firsts), strict=True) if firsts else ((), ())
    results = body(*before, *steps)
    results[: len(before)] = [_like(new, old) for new, old in zip(results, before, strict=False)]
    results = [x.then(ReconcileDynamicAxes, lead.operand) for x in results]
    _close([x.operand for x in before], [x.operand for x in results], initial, backwards)
    found = [x.then(SequenceFirst if backwards else SequenceLast) for x in results[: len(before)]]
    stacked = results[len(before) :]
    for x, axis in zip(stacked, scan_output_axes or [0] * len(stacked), strict=True):
        places = [*(p._replace(axis=p.axis + 1) for p in x.places), lead.steps._replace(axis=0)]
        y = layout.moved(x.with_operand(x.operand, [lead.steps.length, *x.shape], places), 0, axis)
        found.append(y if inputs[0].steps else sequences.padded(y, lead.steps.length))
    return [*map(_from_one_sample, found)] if made else found


def _as_one_sample(x: ImportedTensor) -> ImportedTensor:
    return x.with_operand(layout.batched(layout.unsqueeze(x, [0]), 0).operand)


def _from_one_sample(x: ImportedTensor) -> ImportedTensor:
    return layout.squeeze(x.with_operand(UnpackBatch(x.operand), [1, *x.shape]), [0])


def _state(first: ImportedTensor, step: ImportedTensor) -> tuple[Operand, ImportedTensor]:
    """A state's initial operand, and the placeholder for it. Without a batch axis it is given the step's."""
    batch = step.batch
    if first.array is not None and (first.array == first.array.flat[0]).all():
        first = first.context.known(first.array, first.name)
    shape, places = list(first.shape), list(first.places)
    declared = first.context.as_declared
    if batch and not places and first.rank > batch.axis and shape[batch.axis] == declared(batch.length):
        first = layout.squeeze(layout.once(first, batch.axis - first.rank, batch.length), [batch.axis])
        shape[batch.axis], places = batch.length, [batch]
    return first.operand, first.with_operand(_placeholder(first.lengths, step.operand), shape, places)


def _like(new: ImportedTensor, old: ImportedTensor) -> ImportedTensor:
    (operand, _), shape, places = layout.aligned([new, old])
    if (shape, tuple(places)) != (old.shape, old.places) or new.shape != old.shape:
        raise AlongDynamicAxis(f"a state that changes from {old.shape} to {new.shape}")
    return old.with_operand(operand)


RULES: dict[str, Rule] = {
    "GRU": _layer(_Cell.gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": _layer(_Cell.lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": _layer(_Cell.rnn, 1, 1, ["Tanh"]),
    "Scan": _scan,
}
