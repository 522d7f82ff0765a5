"""Validation: metrics averaged over the whole of a source."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from cntk_bridge.api.variable import Operand
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.training.criterion_sums import Tally
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.evaluator import Criterion
from cntk_bridge.training.session.inputs import Streams, match_streams
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.types import is_list


class Validation:
    """Metrics over one sweep of a source. An input that `streams` leaves out reads the stream of its name."""

    def __init__(
        self,
        metrics: Operand | Iterable[Operand],
        source: MinibatchSource,
        minibatchSize: int,
        streams: Streams | None = None,
    ) -> None:
        metrics = [metrics] if isinstance(metrics, Operand) else metrics
        if not is_list(metrics):
            raise TypeError(f"metrics must be a list of Functions, not {metrics!r}.")
        self._metrics = criteria = [*map(Criterion, metrics)]
        if not criteria:
            raise ValueError("A Validation needs at least one metric.")
        self._size = whole_number("minibatchSize", minibatchSize, 1)
        self._source, self._streams = source, match_streams(source, [x.function for x in criteria], streams)

        def record(lowered: Lowered, _: Hashable) -> None:
            for criterion in criteria:
                criterion.record_exactly(lowered)

        self._runner = Runner((), [x.var for x in criteria], record)

    @property
    def Names(self) -> list[str]:
        """Each metric's name, or else that of its operation."""
        return [x.function.Name or x.function.RootFunction.OpName for x in self._metrics]

    @checked
    def Measure(
        self, device: DeviceDescriptor | None = None, communicator: DistributedCommunicator | None = None
    ) -> list[float]:
        """Each metric's average. The source does not move. The workers of a communicator share the work."""
        device = or_default(device)
        if communicator is None:
            shares = [self._share(device, 1, 0)]
        else:
            place = communicator.size, communicator.rank
            shares = communicator.together(lambda: self._share(device, *place), "Validation")
        return [float(amount / samples) for amount, samples in np.sum(shares, 0)]

    def _share(self, device: DeviceDescriptor, workers: int, rank: int) -> list[tuple[float, int]]:
        """Each metric's sum and number of samples. A GPU is waited for only at the end."""
        source, runner = self._source.first_sweep(), self._runner
        with runner.lock:
            tallies = [Tally(x.sums, runner.lock) for x in self._metrics]
            counts = np.zeros(len(tallies), np.int64)
            while minibatch := source.GetNextMinibatch(0, self._size, workers, rank, device):
                values = {x.var: minibatch[stream].data for x, stream in self._streams.items()}
                batch = runner.prepare(values, device)  # type: ignore[arg-type]
                runner.run(batch)
                counts += [batch.key.layout(x.counted).samples for x in self._metrics]
            return [(tally.read(), count) for tally, count in zip(tallies, counts.tolist(), strict=True)]
