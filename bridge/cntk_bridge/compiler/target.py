"""What the compiler needs to know of the device that it compiles for."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    # Scattered rows at least this wide are sorted by destination; narrower ones are added as they come.
    sorted_width: float
    # Whether threads can add to one address at once. If not, one thread adds all the unsorted rows.
    atomics: bool
    # Whether small products are printed, tall ones halved, and weight gradients added in place.
    direct_products: bool
    # Samples that share no row with another update tables that are larger than this themselves.
    cache_bytes: float = math.inf


CPU = Target(sorted_width=8, atomics=False, direct_products=True, cache_bytes=32 << 20)
GPU = Target(sorted_width=math.inf, atomics=True, direct_products=False)
DETERMINISTIC_GPU = Target(sorted_width=0, atomics=False, direct_products=False)
