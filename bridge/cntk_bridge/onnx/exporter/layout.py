"""Where each sequence's samples are. Inside the graph they are packed, one sequence after another."""

from __future__ import annotations

from cntk_bridge.onnx.exporter.builder import Term, where


def _rows_at(x: Term, index: Term, rank: int, fill: Term | float = 0) -> Term:
    """The rows of `x`, which have `rank` axes, at an array of indices; `fill` where an index is -1."""
    return where((index >= 0).unsqueeze(range(-rank, 0)), x.op("Gather", index), fill)


class SequenceTensors:
    """The tensors that describe one sequence axis. Those that no output needs are dropped later."""

    def __init__(self, lengths: Term, steps: Term | None = None) -> None:
        """`steps` is the length that sequences are padded to; by default that of the longest."""
        self.lengths = lengths
        self.starts = lengths.op("CumSum", 0, exclusive=1)
        steps = steps or lengths.reduce("Max", [0], keep=False)
        self._steps = steps.arange().unsqueeze([1])
        # For each sample: its sequence, its time step, its row, and the number of steps after it.
        cells = (self._steps < lengths).transpose([1, 0]).op("NonZero")
        self.owners = cells.op("Gather", 0)
        self.positions = cells.op("Gather", 1)
        self.samples = self.owners.length(0).arange()
        self.remaining = lengths.op("Gather", self.owners) - self.positions - 1

    def padded(self, x: Term, rank: int, fill: float = 0, backwards: bool = False) -> Term:
        """As [steps, batch, ...]. Reversed sequences too have their padding at the end."""
        offsets = self.lengths - 1 - self._steps if backwards else self._steps
        return _rows_at(x, where(self._steps < self.lengths, self.starts + offsets, -1), rank, fill)

    def packed(self, x: Term, backwards: bool = False) -> Term:
        """The inverse of `padded`."""
        steps = self.remaining if backwards else self.positions
        return x.op("GatherND", steps.unsqueeze([1]).op("Concat", self.owners.unsqueeze([1]), axis=1))
