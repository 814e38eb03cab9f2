"""What one step hands to the next: names in the store, small enough for any scheduler."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from sidespin.interface.checks import Verdict


class RunState(BaseModel):
    model_config = ConfigDict(frozen=True)

    sport: str
    plan: str
    selection: str | None = None
    extracted: int = 0
    """How many samples this run has extracted."""

    outcome: Literal["registered", "up_to_date", "not_enough_data"] | None = None
    """Set once the run is over."""
    message: str = ""
    version: int | None = None
    verdict: Verdict | None = None
    metrics: dict[str, float] = {}
    report: str | None = None
    """The report's key in the store."""
    report_url: str | None = None
    """The report among the MLflow run's artifacts, if the registry is a server."""
    mlflow_run: str | None = None
    mlflow_url: str | None = None

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
