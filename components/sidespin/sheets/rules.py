"""The rule that sports ask for most."""

from sidespin.sports.interface import Rule


def between(column: str, reason: str, low: float | None = None, high: float | None = None) -> Rule:
    """Both ends are allowed."""
    return Rule("ExpectColumnValuesToBeBetween", column, reason, {"min_value": low, "max_value": high})
