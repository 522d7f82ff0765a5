"""The order that positions in version 1 of a source's state refer to.

A source that restores such a state goes on in this order, so that it neither repeats nor misses a sequence.
"""

from __future__ import annotations

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.readers.config import DEFAULT_WINDOW
from cntk_bridge.readers.ctf.file import TextFile
from cntk_bridge.readers.datasets import FileData
from cntk_bridge.readers.shuffle import shuffled
from cntk_bridge.readers.window import SequenceWindow


class Version1Order(FileData):
    """Shuffles data that fits the window as a whole, and other data half a window at a time."""

    def __init__(self, data: FileData) -> None:
        file = data.file.with_long_chunks() if isinstance(data.file, TextFile) else data.file
        super().__init__(file, data.randomization, data.frames)
        _, window_chunks, samples = self.randomization
        self._shuffles = bool(window_chunks or samples)
        if samples:
            first, _ = self.load([0])
            window_chunks = ceil_div(samples, max(first.starts[first.count], 1))
        self._fits = file.chunks <= (window_chunks or DEFAULT_WINDOW)
        if not self._shuffles:
            self._step = 1
        elif self._fits:
            self._step = file.chunks
        else:
            self._step = max(window_chunks // 2, 1)
        self.windows = ceil_div(file.chunks, self._step)
        self._kept: dict[int, SequenceWindow] = {}

    def window(self, sweep: int, index: int) -> SequenceWindow:
        seed = self.randomization.seed + sweep
        order = list(range(self.file.chunks))
        if self._shuffles and not self._fits:
            order = shuffled(len(order), seed).tolist()
        window = self._kept.get(index) or self.load(order[index * self._step : (index + 1) * self._step])[0]
        if self._fits:
            self._kept[index] = window
        return window.reordered(shuffled(window.count, seed + (index << 32))) if self._shuffles else window
