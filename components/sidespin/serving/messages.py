"""What the server and a worker say to each other, each as one line of JSON."""

from pathlib import Path

from pydantic import BaseModel

PROGRESS = b"\n"
"""A worker sends this empty line now and then while it works through a long video."""


class WorkerSetup(BaseModel, frozen=True):
    """The first message to a worker: the model that it serves all its life."""

    bundle: Path
    smoke_test: Path
    version: int
    device: str
    fast: bool
    decoder_seconds: float
    namer: tuple[Path, int] | None = None
    """The bundle and version of the champion of the sport that this one is `named_by`."""


class Upload(BaseModel, frozen=True):
    """One request, received in full."""

    files: dict[str, Path]
    """By role, where the server has put them."""
    names: dict[str, str]
    """By role, what the caller calls them. They are only ever shown."""
    values: dict[str, str]
    """By column."""
    force: bool = False
    for_page: bool = False
    """Whether the answer is wanted as a part of the upload page, and not as JSON."""
    busy_workers: int = 1
    """How many of the sport's workers share the cores while it is scored, its own included."""


class Reply(BaseModel, frozen=True):
    body: str = ""
    refused: bool = False
    """Whether the body is an item with an `error`."""
    fault: str | None = None
    """What went wrong with the worker or its model. It is for the log, as it may name the server's paths."""
