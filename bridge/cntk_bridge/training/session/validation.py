"""Validation: metrics averaged over the whole of a source."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from cntk_bridge.api.function import Key
from cntk_bridge.api.variable import Operand
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.training.criterion import Criterion, RunningTotal
from cntk_bridge.training.distributed.communicator import DistributedCommunicator, on_all_workers
from cntk_bridge.training.session.inputs import Streams, match_streams
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.types import is_list


class Validation:
    """Averages metrics over one whole sweep of a source, such as a validation or test set.

    Args:
        metrics: The functions to average. A `TrainingSession` judges the model by the first.
        source: The data.
        minibatchSize: The number of samples to evaluate at a time.
        streams: The stream, or its name, that each input variable reads. An input that is left out reads the
            stream with its own name.
    """

    def __init__(
        self,
        metrics: Operand | Iterable[Operand],
        source: MinibatchSource,
        minibatchSize: int,
        streams: Streams[Key] | None = None,
    ) -> None:
        metrics = [metrics] if isinstance(metrics, Operand) else metrics
        if not is_list(metrics):
            raise TypeError(f"metrics must be a list of Functions, not {metrics!r}.")
        self._metrics = criteria = [Criterion(metric) for metric in metrics]
        if not criteria:
            raise ValueError("A Validation needs at least one metric.")
        self._size = whole_number("minibatchSize", minibatchSize, 1)
        self._source = source
        self._streams = match_streams(source, [x.function for x in criteria], streams)

        def record(lowered: Lowered, _: Hashable) -> None:
            for criterion in criteria:
                criterion.record_exactly(lowered)

        self._runner = Runner((), [x.var for x in criteria], record)

    @property
    def Names(self) -> list[str]:
        """The name of each metric. One without a name has that of its operation."""
        return [x.function.Name or x.function.RootFunction.OpName for x in self._metrics]

    @checked
    def Measure(
        self, device: DeviceDescriptor | None = None, communicator: DistributedCommunicator | None = None
    ) -> list[float]:
        """Return each metric's average per sample. The source's position does not change.

        Args:
            device: The device to compute on. Without it, the default device is used.
            communicator: Workers that share the data. All of them must make this call.
        """
        device = or_default(device)
        workers = communicator.size if communicator else 1
        rank = communicator.rank if communicator else 0
        shares = on_all_workers(communicator, lambda: self._share(device, workers, rank), "Validation")
        return [float(amount / samples) for amount, samples in np.sum(shares, 0)]

    def _share(self, device: DeviceDescriptor, workers: int, rank: int) -> list[tuple[float, int]]:
        """Each metric's sum and number of samples. A GPU is waited for only at the end."""
        source = self._source.first_sweep()
        runner = self._runner
        with runner.lock:
            totals = [RunningTotal(x.sums, runner.lock) for x in self._metrics]
            counts = np.zeros(len(totals), np.int64)
            while minibatch := source.GetNextMinibatch(0, self._size, workers, rank, device):
                values = {x.var: minibatch[stream].data for x, stream in self._streams.items()}
                batch = runner.prepare(values, device)  # type: ignore[arg-type]
                runner.run(batch)
                counts += [batch.key.layout(x.counted).samples for x in self._metrics]
            return [(total.read(), count) for total, count in zip(totals, counts.tolist(), strict=True)]
