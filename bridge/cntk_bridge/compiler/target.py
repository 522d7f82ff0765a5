"""What the compiler needs to know of the device that it compiles for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

Precision = Literal["full", "tf32", "bfloat16"]


@dataclass(frozen=True)
class Target:
    # Scattered rows at least this wide are sorted by destination; narrower ones are added as they come.
    sorted_width: float
    # Whether threads can add to one address at once. If not, one thread adds all the unsorted rows.
    atomics: bool
    # Whether small matmuls are generated code, tall ones are split, and weight gradients are added in place.
    generates_matmul: bool
    # Samples that share no row with another update tables that are larger than this themselves.
    cache_bytes: float = math.inf
    # Weights are packed in panels whose rows have so many bytes, which is the width of the microkernel.
    panel_bytes: int = 256
    # What the factors of large matmuls in float are rounded to.
    precision: Precision = "full"


CPU = Target(sorted_width=8, atomics=False, generates_matmul=True, cache_bytes=32 << 20)
GPU = Target(sorted_width=math.inf, atomics=True, generates_matmul=False)
DETERMINISTIC_GPU = Target(sorted_width=0, atomics=False, generates_matmul=False)
