"""The portable routine for each kind of custom call."""

from __future__ import annotations

from cntk_bridge.backends.portable import top_k
from cntk_bridge.backends.portable.ctc import ctc_occupancy, ctc_paths
from cntk_bridge.backends.portable.edit_distance import edit_distance
from cntk_bridge.backends.portable.ranking import group_ranks, lambda_gradients, top_gains
from cntk_bridge.backends.portable.sequences import sequence_max
from cntk_bridge.backends.portable.writer import PortableRoutine
from cntk_bridge.compiler.ir import routines

PORTABLE: dict[type[routines.Routine], PortableRoutine] = {
    **top_k.ROUTINES,
    routines.SequenceMax: PortableRoutine(sequence_max, 2, per_block=True),
    routines.CtcPaths: PortableRoutine(ctc_paths, 64, per_block=True),
    routines.CtcOccupancy: PortableRoutine(ctc_occupancy, 16),
    routines.EditDistance: PortableRoutine(edit_distance, 64, per_block=True),
    routines.GroupRanks: PortableRoutine(group_ranks, 64),
    routines.LambdaGradients: PortableRoutine(lambda_gradients, 256),
    routines.TopGains: PortableRoutine(top_gains, 8),
}
