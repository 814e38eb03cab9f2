"""What the gate answers."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

Verdict = Literal["pass", "fail", "inconclusive"]

NO_SKILL = "No skill shown"


class Check(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    name: str
    verdict: Verdict
    sentence: str
    """One plain sentence for the approver, with the deciding numbers in it."""
    numbers: dict[str, float] = {}
    headline: str | None = None
    """Heads the report, where the check found something other than a want of evidence."""


def overall(checks: Sequence[Check]) -> Verdict:
    verdicts = {check.verdict for check in checks}
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} else "inconclusive"
