"""Prints what lets Python call back into C#: see the assembly's Callbacks class."""

import re

from .table import Member

# An argument of these types is, or may come to hold, something that Python calls.
_KEPT = re.compile(r"Action|ProgressWriterVector|Learner|LearnerVector|IList<Learner>|Trainer")


def _kept(member: Member) -> str:
    """The arguments that must stay alive because Python may call them, joined by commas."""
    return ", ".join(p.name for p in member.parameters if _KEPT.fullmatch(p.type))


def constructor_body(member: Member) -> str:
    if member.owner.endswith("ProgressWriter"):
        return "{ Callbacks.ConnectOverrides(this); }"
    kept = _kept(member)
    return f"{{ Callbacks.Keep(this, {kept}); }}" if kept else "{ }"


def method_body(member: Member, call: str) -> str:
    """The result keeps the callbacks alive. If there is no result, `this` keeps them."""
    kept = _kept(member)
    if kept and member.result == "void" and not member.is_static:
        return f"{{ {call}; Callbacks.Keep(this, {kept}); }}"
    if kept and re.fullmatch(r"Trainer|Evaluator|\w*Learner", member.result):
        return f"=> Callbacks.Keep({call}, {kept});"
    return f"=> {call};"
