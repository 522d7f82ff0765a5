"""Profile: where a step's time and memory go, by layer."""

from __future__ import annotations

import copy
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from cntk_bridge.compiler.ir.origins import Phase
from cntk_bridge.files import FilePath, write
from cntk_bridge.graph.nodes import Node, VariableKind
from cntk_bridge.graph.walk import Flat
from cntk_bridge.runtime import timing
from cntk_bridge.runtime.layers import layer_names, with_contents
from cntk_bridge.runtime.timing import Share, Timings
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.tables import table

_OTHER = "(other)"
_SHOWN_OPERATIONS = 3
_TRACKS = ("Layers", "Kernels")
_HOW_TO_TIME = "No step has been timed. Call CNTKLib.EnableNodeTiming() before the steps to profile."


@dataclass(eq=False)
class _Totals:
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(Phase))
    by_operation: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    temporary_bytes: int = 0
    parameter_bytes: int = 0

    def add(self, other: _Totals) -> None:
        self.seconds = [a + b for a, b in zip(self.seconds, other.seconds, strict=True)]
        for operation, seconds in other.by_operation.items():
            self.by_operation[operation] += seconds
        self.temporary_bytes += other.temporary_bytes
        self.parameter_bytes += other.parameter_bytes


class LayerProfile:
    """One layer's part in a Profile. Its times are for one run."""

    def __init__(self, name: str, totals: _Totals) -> None:
        self._name = name
        self._totals = totals

    @property
    def Name(self) -> str:
        """The name of its last operation. An operation that leads to no name is called by what it does."""
        return self._name

    @property
    def Operations(self) -> list[str]:
        """The kinds of operation that took its time, the slowest first."""
        times = self._totals.by_operation
        return sorted(filter(None, times), key=times.__getitem__, reverse=True)

    @property
    def ForwardSeconds(self) -> float:
        """Its time in the forward pass."""
        return self._totals.seconds[Phase.FORWARD]

    @property
    def BackwardSeconds(self) -> float:
        """Its time in the backward pass."""
        return self._totals.seconds[Phase.BACKWARD]

    @property
    def UpdateSeconds(self) -> float:
        """The time that learners take on its parameters."""
        return self._totals.seconds[Phase.UPDATE]

    @property
    def TemporaryBytes(self) -> int:
        """The values and gradients that it wrote in the last run. Layers reuse each other's space."""
        return self._totals.temporary_bytes

    @property
    def ParameterBytes(self) -> int:
        """The size of the parameters that it is the first to use."""
        return self._totals.parameter_bytes


class Profile:
    """The time and memory of the steps since `CNTKLib.EnableNodeTiming`, by layer.

    A layer is a named operation, with the unnamed ones that lead to it. A kernel's time is its median over
    the runs. Where it has fused several operations, that is shared among them by an estimate of their work.
    """

    def __init__(self, roots: Iterable[Node], records: Sequence[Timings]) -> None:
        self._owners: dict[object, tuple[str, str]] = {}  # the layer and the operation of each subject
        totals: dict[str, _Totals] = defaultdict(_Totals)
        for node, layer in layer_names(roots).items():
            name = layer or _stand_in_name(node)
            self._owners.update((x, (name, node.op_name)) for x in with_contents(node))
            own = totals[name]
            for var in node.inputs:
                if var.kind == VariableKind.Parameter and var.value and var.value.storage not in self._owners:
                    self._owners[var.value.storage] = name, node.op_name
                    own.parameter_bytes += var.value.nbytes
        self._runs = sum(x.runs for x in records if x.nodes)
        latest = max((x for x in records if x.nodes), key=lambda x: x.began)
        self._scratch_bytes = latest.scratch_bytes
        for record in records:
            for step, median in record.median_seconds().items():
                seconds = median * record.runs
                for share, fraction in _fractions(record, step):
                    layer, operation = self._owner(share)
                    totals[layer].seconds[share.phase] += fraction * seconds / self._runs
                    totals[layer].by_operation[operation] += fraction * seconds
        shares = (share for each in latest.shares.values() for share in each)
        for buffer, share in {buffer: x for x in shares for buffer in x.written}.items():
            totals[self._owner(share)[0]].temporary_bytes += latest.amount(
                [(buffer.size, buffer.dtype.itemsize)]
            )
        self._layers = [LayerProfile(*x) for x in totals.items() if any(x[1].seconds) or x[1].parameter_bytes]
        self._events = [
            x for record in records if record.began >= latest.began for x in self._trace(record, latest.began)
        ]
        del self._owners  # a Profile does not keep its graph alive

    def _owner(self, share: Share) -> tuple[str, str]:
        return self._owners.get(share.subject and share.subject(), (_OTHER, ""))

    def _trace(self, record: Timings, start: float) -> Iterator[dict[str, Any]]:
        """Complete events of Chrome's trace format: each step on one track, and its shares on another."""

        def event(track: int, name: str, begin: float, seconds: float, **details: str) -> dict[str, Any]:
            times = {"ts": round(1e6 * (begin - start), 3), "dur": round(1e6 * seconds, 3)}
            return {"ph": "X", "pid": 0, "tid": track, "name": name, **times, "args": details}

        fractions = {step: _fractions(record, step) for step in record.shares}
        for step, begin, seconds in record.spans():
            operations = dict.fromkeys(self._owner(share)[1] for share, _ in fractions[step])
            kind = type(step.routine).__name__ if isinstance(step, Call) else "Kernel"
            yield event(
                _TRACKS.index("Kernels"), kind, begin, seconds, operations=", ".join(filter(None, operations))
            )
            for share, fraction in fractions[step]:
                layer, operation = self._owner(share)
                phase = share.phase.name.lower()
                yield event(
                    _TRACKS.index("Layers"),
                    f"{layer} {phase}",
                    begin,
                    fraction * seconds,
                    operation=operation,
                )
                begin += fraction * seconds

    @property
    def Layers(self) -> list[LayerProfile]:
        """The layers that took time or have parameters, in the graph's order."""
        return list(self._layers)

    @property
    def Runs(self) -> int:
        """The number of minibatches, or of micro-batches, that have been timed."""
        return self._runs

    @property
    def Seconds(self) -> float:
        """The time of a run's kernels, which is that of all the layers together."""
        return sum(x.ForwardSeconds + x.BackwardSeconds + x.UpdateSeconds for x in self._layers)

    @property
    def ScratchBytes(self) -> int:
        """The memory that the last run needed for all its temporaries."""
        return self._scratch_bytes

    def ToDepth(self, depth: int) -> Profile:
        """The same profile, with one layer for all whose names begin with the same parts.

        Args:
            depth: How many parts to keep. A name is divided at each `/` or, if it has none, at each dot.
        """
        depth = whole_number("depth", depth, 1)
        groups: dict[str, _Totals] = defaultdict(_Totals)
        for layer in self._layers:
            separator = "/" if "/" in layer.Name else "."
            parts = [part for part in layer.Name.split(separator) if part]
            groups[separator.join(parts[:depth]) or layer.Name].add(layer._totals)
        merged = copy.copy(self)
        merged._layers = [LayerProfile(*x) for x in groups.items()]
        return merged

    def AsString(self) -> str:
        """A table with a row for each layer."""

        def row(name: str, layers: Sequence[LayerProfile], operations: Sequence[str]) -> list[str | int]:
            by_layer = [(x.ForwardSeconds, x.BackwardSeconds, x.UpdateSeconds) for x in layers]
            seconds = [*map(sum, zip(*by_layer, strict=True))]
            sizes = sum(x.TemporaryBytes for x in layers), sum(x.ParameterBytes for x in layers)
            more = ["..."] if len(operations) > _SHOWN_OPERATIONS else []
            return [
                name,
                *(f"{1000 * x:,.3f}" if x else "" for x in seconds),
                f"{sum(seconds) / total:.1%}",
                *(ceil_div(size, 1024) or "" for size in sizes),
                ", ".join([*operations[:_SHOWN_OPERATIONS], *more]),
            ]

        total = self.Seconds or 1
        rows = [*(row(x.Name, [x], x.Operations) for x in self._layers), row("Total", self._layers, [])]
        numeric = "Forward ms", "Backward ms", "Update ms", "Share", "Temporary KB", "Parameter KB"
        runs = f"{self._runs:,} runs" if self._runs > 1 else "1 run"
        summary = (
            f"{1000 * self.Seconds:,.3f} ms a run, over {runs}. "
            f"The temporaries share {ceil_div(self._scratch_bytes, 1024):,} KB."
        )
        return "\n".join([*table(["Layer", *numeric, "Operations"], rows, numeric), summary])

    __repr__ = AsString

    @checked
    def SaveTrace(self, path: FilePath) -> None:
        """Write the last run as a Chrome trace, which Perfetto and chrome://tracing show.

        Args:
            path: The JSON file to write.

        Raises:
            OSError: The file cannot be written.
        """
        names = [
            {"ph": "M", "pid": 0, "tid": track, "name": "thread_name", "args": {"name": name}}
            for track, name in enumerate(_TRACKS)
        ]
        write(path, [json.dumps({"traceEvents": [*names, *self._events]}).encode()])


def _fractions(record: Timings, step: Kernel | Call) -> list[tuple[Share, float]]:
    """How a step's time is shared out."""
    shares = record.shares[step] or [Share(None, Phase.FORWARD, [], [])]
    work = [record.amount(share.work) for share in shares]
    total = sum(work)
    return (
        [(share, x / total) for share, x in zip(shares, work, strict=True) if x]
        if total
        else [(shares[0], 1.0)]
    )


def _stand_in_name(node: Node) -> str:
    """For an operation in no layer: its kind, with the name of its parameter or else its shape."""
    named = (var.name for var in node.inputs if var.kind == VariableKind.Parameter and var.name)
    return f"{node.op_name} {next(named, node.outputs[0].signature.shape)}"


def _timed_plans(root: Node, training: bool | None) -> list[Timings]:
    """Those that compute a node. If `training` is None, those that train count only without others."""
    flat = Flat(root.outputs)
    outputs = {ref(var.owner) for var in map(flat.resolve, root.outputs) if var.owner}
    found = [x for x in timing.records if x.runs and outputs & x.nodes]
    if training is None:
        training = all(x.training for x in found)
    found = [x for x in found if x.training == training]
    if training and found:  # an update from accumulated gradients, or by Learner.Update, is a plan of its own
        stored = {ref(var.value.storage) for var in flat.variables if var.value}
        apart = (x for x in timing.records if x.runs and not x.nodes)
        found += [x for x in apart if any(y.subject in stored for each in x.shares.values() for y in each)]
    return found


def profile_of(roots: Sequence[Node], training: bool | None) -> Profile:
    """The profile of the plans that compute the first root. The others name the layers that run with it."""
    if records := _timed_plans(roots[0], training):
        return Profile(roots, records)
    raise RuntimeError(_HOW_TO_TIME)


def print_profile(make: Callable[[], Profile]) -> None:
    try:
        text = make().AsString()
    except RuntimeError as error:
        print(error, file=sys.stderr)
    else:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
