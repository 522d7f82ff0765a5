"""Checks on the arguments that callers pass to readers."""

from numbers import Integral


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return the argument called `name` as an int, or say why it cannot be used."""
    if not isinstance(value, int | Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = int(value)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {number}.")
    return number


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    """Return the choice that the argument called `name` spells, in any case."""
    if str(value).lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()
