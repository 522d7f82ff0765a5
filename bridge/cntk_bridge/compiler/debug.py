"""What the compiler shows of its work. CNTK_BRIDGE_DEBUG is 1 for all of it, or a list of topics."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Literal, get_args

Topic = Literal["compile", "ir", "schedule", "code"]
_TOPICS = frozenset(get_args(Topic))

# Whether the verifier runs after each pass. The tests turn it on.
verifying = False


def show(topic: Topic, text: Callable[[], str]) -> None:
    """Write the text to standard error if its topic is asked for. Only then is it made."""
    if topic in _wanted() and sys.stderr:
        sys.stderr.write(f"[cntk-bridge {topic}] {text()}\n")


def _wanted() -> frozenset[str]:
    setting = os.environ.get("CNTK_BRIDGE_DEBUG", "")
    words = frozenset(setting.lower().replace(",", " ").split()) - {"0"}
    if words & {"1", "all"}:
        return _TOPICS
    if not words <= _TOPICS:
        raise ValueError(
            f"CNTK_BRIDGE_DEBUG must be 0, 1 or some of {', '.join(get_args(Topic))}, not {setting!r}."
        )
    return words
