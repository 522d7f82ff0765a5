"""Errors in a minibatch's data, such as an id outside its table, which only the kernels can find."""

from __future__ import annotations

from math import inf

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.tensor import cast, maximum, reshape
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.device import CPU
from cntk_bridge.values.view import NDArrayView


class ErrorRecords:
    """A number for each of a program's checks. Once one has failed, runs update nothing until `report`."""

    def __init__(self, context: LoweringContext) -> None:
        self._errors = [check.error for check in context.checks]
        clean = np.full(len(self._errors), -inf)
        self._view = NDArrayView([clean.size], clean.copy(), CPU)
        self._clean = clean.tobytes()
        found = p.concat([reshape(cast(check.worst, FLOAT64), (1, 1)) for check in context.checks], 1)
        context.program.errors = records = context.stored(self._view)
        context.program.updates[records] = maximum(found, records)

    def report(self) -> None:
        """Raise the first error since the last report. On a GPU this waits for the runs."""
        records = self._view.host
        if records.tobytes() != self._clean:
            first = int(np.argmax(records > -inf))
            error = self._errors[first](float(records[first]))
            self._view.SetValue(-inf)
            raise error
