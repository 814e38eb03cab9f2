"""The settings of a workspace, as every step receives them: typed, complete, with absolute locations."""

from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator

from sidespin.interface.settings import SportSettings
from sidespin.sports.rallies import RalliesSettings
from sidespin.sports.skating import SkatingSettings
from sidespin.sports.strokes import StrokesSettings
from sidespin_models.recipe import Section


class Schedule(Section):
    ingest: str | None = Field("0 2 * * *", description="When Airflow looks at the inbox, as cron; or null.")
    retrain: str | None = Field(
        "0 3 * * *", description="When Airflow retrains, as cron; or null. New data also starts it."
    )
    promote: str | None = Field(
        "0 * * * *",
        description="When Airflow looks for candidates made outside it, as cron; or null.",
    )
    approval_seconds: float = Field(300, gt=0, description="How often Airflow looks for an approval tag.")
    settle_seconds: float = Field(5, ge=0, description="An inbox folder must be unchanged for this long.")
    patience_seconds: float = Field(
        900, ge=0, description="How long after its last change an inbox folder may wait for missing files."
    )


class Compute(Section):
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto",
        description="`auto` uses GPUs if any work. With the `cuda` profile, a cluster must supply them.",
    )
    fast: bool = Field(
        True,
        description="`false` turns off GPU decoding, half precision, compiled code, CUDA graphs and traces.",
    )
    workers: int = Field(1, ge=1, description="Ray Train workers that share each batch of one member.")
    lanes: int | None = Field(
        None, ge=1, description="Limits how many members train, or videos are extracted, at once."
    )
    restarts: int = Field(2, ge=0, description="How often a training resumes after losing a worker.")
    checkpoint_seconds: float = Field(
        30,
        ge=0,
        description="Least time between a training's checkpoints. Slow ones are spaced further apart.",
    )
    wait_seconds: float = Field(
        3600, gt=0, description="Timeout: how long a step waits for a Ray cluster to add nodes that it needs."
    )
    stall_seconds: float = Field(
        1800, gt=0, description="Timeout: an extraction worker with no result for this long is stopped."
    )


class Serve(Section):
    workers: int = Field(
        2,
        ge=1,
        description="Processes for each sport. Each holds the champion, and scores one upload at a time.",
    )
    queue: int = Field(
        16,
        ge=0,
        description="How many more requests of a sport may be uploading or waiting. The next gets 503.",
    )
    upload_megabytes: float = Field(1000, gt=0, description="A larger request gets 413.")
    stall_seconds: float = Field(30, gt=0, description="An upload that is silent for this long gets 408.")
    decoder_seconds: float = Field(
        20, gt=0, description="The decoder is taken to hang after this long, plus a second for each megabyte."
    )
    timeout_seconds: float = Field(
        1800,
        gt=0,
        description="The longest that an upload may wait for its answer, or a champion take to load. "
        "The time starts anew whenever a worker gets further in a video of rallies.",
    )
    poll_seconds: float = Field(1, gt=0, description="How often the ledger is asked for a new champion.")


class Settings(Section):
    profile: Literal["cpu", "cuda"] = Field("cpu", description="Small pretrained encoders, or the papers'.")
    store: str = Field("store", description="A folder or `s3://bucket/prefix`.")
    inbox: str = Field("inbox", description="A folder or S3 prefix, holding `<sport>/<competition>/`.")
    registry: str = Field("registry", description="A folder for MLflow's SQLite, or an MLflow server's URL.")
    ray: str = Field("local", description="`local`, or the URL of a Ray cluster's dashboard.")
    schedule: Schedule = Schedule()
    compute: Compute = Compute()
    serve: Serve = Serve()
    skating: SkatingSettings = SkatingSettings()
    strokes: StrokesSettings = StrokesSettings()
    rallies: RalliesSettings = RalliesSettings()

    def of(self, sport: str) -> SportSettings:
        return getattr(self, sport)

    @field_validator("store", "inbox", "registry")
    @classmethod
    def _location(cls, value: str, info: ValidationInfo) -> str:
        if "://" in value:
            return _url(value, ("http", "https") if info.field_name == "registry" else ("s3",))
        if not value.strip():
            raise ValueError("it is empty")
        return str(Path((info.context or {}).get("folder", "."), Path(value).expanduser()).resolve())

    @field_validator("ray")
    @classmethod
    def _cluster(cls, value: str) -> str:
        return value if value == "local" else _url(value, ("http", "https"))


def _url(value: str, schemes: tuple[str, ...]) -> str:
    """Settings travel to schedulers and into logs, so they may hold no secret."""
    url = urlsplit(value)
    if url.scheme not in schemes or not url.netloc:
        raise ValueError(f"a URL here must start with {' or '.join(f'{scheme}://' for scheme in schemes)}")
    if "@" in url.netloc:
        raise ValueError("a URL must not hold credentials; give them in environment variables")
    return value.rstrip("/")
