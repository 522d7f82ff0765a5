"""One worker's share of a minibatch that every worker was passed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cntk_bridge.graph.nodes import Var
from cntk_bridge.runtime.feeding import describe
from cntk_bridge.training.accumulation import splitting
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.value import Value


def own_sequences(
    arguments: Sequence[Var],
    values: Mapping[Var, Value],
    device: DeviceDescriptor,
    group: DistributedCommunicator,
) -> dict[Var, Value]:
    """It is empty if there are too few sequences for this worker to get one."""
    describe(arguments, values)  # checks that the Values fit their variables and each other
    batch = splitting.pack(arguments, values)
    if any(argument.layout.continued is not None for argument in batch):
        raise ValueError(
            "With block momentum, a global minibatch cannot continue sequences, as their state stays on one "
            "worker. Pass each worker's own share to TrainMinibatch."
        )
    shares = splitting.split(batch, group.size, by_sample=False)
    return splitting.to_values(arguments, shares[group.rank], device) if group.rank < len(shares) else {}
