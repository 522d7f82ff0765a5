"""The order in which CNTK keeps a minibatch's samples, for the operations whose results depend on it."""

from __future__ import annotations

import numpy as np

from cntk_bridge.values.layout import Layout, Numbers


def samples_by_column(layout: Layout) -> Numbers:
    """The sample in each column of CNTK's matrix, or -1 for a gap.

    The columns go across the lanes (CNTK's parallel sequences), then along time.
    A sequence takes the first lane that has room for it.
    """
    lanes = np.arange(layout.sequences)
    begins = np.zeros(layout.sequences, np.int32)
    if layout.ragged and layout.continued is None:
        filled = np.zeros(layout.sequences, np.int32)
        for i, length in enumerate(layout.lengths):
            lanes[i] = np.argmax(filled <= layout.steps - length)
            begins[i] = filled[lanes[i]]
            filled[lanes[i]] += length
    samples = np.full((layout.steps, lanes.max() + 1), -1, np.int32)
    samples[begins[layout.owners] + layout.positions, lanes[layout.owners]] = np.arange(layout.samples)
    return samples.ravel()
