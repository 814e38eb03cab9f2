"""Tries everything that a run depends on, and says what does not work."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import av
from pydantic import BaseModel

from sidespin.cluster.jobs import check_cluster, self_test_as_job
from sidespin.compute.resources import Capacity
from sidespin.compute.self_test import SelfTest, SportTest, self_test_on_ray
from sidespin.compute.session import connect, ray_session
from sidespin.registry.connection import tracking_uri
from sidespin.registry.tracking import Registry
from sidespin.runs.lineage import shared_model_bytes, with_revisions
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin.storage.base import AccessDenied
from sidespin_models.encoders.model_files import MissingModelFile, models_folder
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.gpu.checks import PathCheck
from sidespin_models.recipe import ModelFile, Pretrained, sections_in

_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg2video", "aac")

State = Literal["ok", "warning", "fail"]


class Finding(BaseModel):
    name: str
    state: State
    detail: str


class _Caveat(Exception):
    """It works, but not as well as it could."""


def examine(settings: Settings) -> Iterator[Finding]:
    yield Finding(name="settings", state="ok", detail=f"profile {settings.profile}")
    checks: dict[str, Callable[[Settings], str]] = {
        "store": _store,
        "inbox": _inbox,
        "registry": _registry,
        "ray": _ray,
        "decoders": _decoders,
    }
    for sport in SPORTS:
        checks |= {
            weights.name: partial(_weights, weights)
            for weights in sections_in(settings.of(sport), Pretrained)
        }
        checks |= {
            file.name: partial(_model_file, file) for file in sections_in(settings.of(sport), ModelFile)
        }
    with ray_session():
        findings = {name: _finding(name, partial(check, settings)) for name, check in checks.items()}
        yield from findings.values()
        if findings["ray"].state == "ok":
            yield from _gpu_findings(settings)


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, state="ok", detail=check())
    except _Caveat as caveat:
        return Finding(name=name, state="warning", detail=str(caveat))
    except (SidespinError, OSError) as error:
        return Finding(name=name, state="fail", detail=str(error))


def _store(settings: Settings) -> str:
    """Makes each kind of request that a run or `gc` makes, as each can lack its own permission."""
    store, key = open_store(settings.store), f"doctor/{uuid.uuid4().hex}"
    moved = f"{key}-moved"
    if store.read(key) is not None or store.exists(key):
        raise InfrastructureError(f"{settings.store} answers for a file that does not exist. Is it S3?")
    try:
        if not store.create(key, b"first") or store.create(key, b"second") or store.read(key) != b"first":
            raise InfrastructureError(
                f"{settings.store} ignores conditional writes, which the ledger relies on."
            )
        store.move(key, moved)
        if moved not in {entry.key for entry in store.entries("doctor/")}:
            raise InfrastructureError(f"{settings.store} does not list what was just written to it.")
    finally:
        store.delete(key)
        store.delete(moved)
    return f"{settings.store} takes conditional writes"


def _inbox(settings: Settings) -> str:
    inbox = open_store(settings.inbox)
    if not inbox.reachable():
        raise _Caveat(f"{settings.inbox} does not exist. Make it, or correct `inbox` in sidespin.yaml.")
    next(inbox.entries(""), None)
    try:
        next(inbox.unfinished_uploads(""), None)
    except AccessDenied as error:
        raise _Caveat(
            f"A competition may be taken in while a video is still being uploaded. {error}"
        ) from None
    return f"{settings.inbox} can be listed"


def _registry(settings: Settings) -> str:
    Registry(settings, next(iter(SPORTS))).check()
    return f"MLflow answers at {tracking_uri(settings)}"


def _ray(settings: Settings) -> str:
    if settings.ray != "local":
        return check_cluster(settings)
    connect(settings)
    capacity = Capacity.of_cluster()
    return f"starts here, with {sum(capacity.node_cpus):g} CPUs and {capacity.gpus} GPUs"


def _gpu_findings(settings: Settings) -> Iterator[Finding]:
    try:
        test = (self_test_on_ray if settings.ray == "local" else self_test_as_job)(settings)
    except SidespinError as error:
        yield Finding(name="cuda", state="fail", detail=str(error))
        return
    yield _finding("cuda", partial(_cuda, settings, test))
    for sport, result in test.sports.items():
        yield from sport_findings(sport, result)


def _cuda(settings: Settings, test: SelfTest) -> str:
    if test.sports:
        names = {result.gpu for result in test.sports.values() if result.gpu}
        if not names:
            raise InfrastructureError("No worker could compute on its GPU.")
        return ", ".join(sorted(names)) + ("" if settings.compute.fast else ", with compute.fast off")
    if settings.compute.device == "cpu":
        return "not used, since compute.device is cpu"
    cause = (
        f"PyTorch cannot compute on the GPU ({test.gpu_problem})" if test.gpu_problem else "Ray finds no GPU"
    )
    if settings.compute.device == "cuda":
        raise InfrastructureError(f"compute.device is cuda, but {cause}. Check the NVIDIA driver.")
    if settings.profile == "cuda":
        raise _Caveat(f"{cause}, and the cuda profile is very slow without one.")
    if test.gpu_problem:
        raise _Caveat(f"{cause}, so the CPU is used.")
    return "no GPU, so the CPU is used"


def sport_findings(sport: str, result: SportTest) -> Iterator[Finding]:
    for check in result.checks:
        state: State = "warning" if check.problem else "ok"
        yield Finding(name=f"{sport}: {check.work}", state=state, detail=_path_detail(check))
    if result.failure:
        yield Finding(name=f"{sport} on the GPU", state="fail", detail=result.failure)


def _path_detail(check: PathCheck) -> str:
    if check.problem:
        return f"{check.way} is not used. {check.problem}"
    speed = f", at {check.speedup:.1f} times its speed" if check.speedup else ""
    return f"{check.way}: {check.error:.2g} off the plain path{speed}"


def _decoders(settings: Settings) -> str:
    if missing := [codec for codec in _CODECS if codec not in av.codecs_available]:
        raise _Caveat(f"This build of PyAV lacks {', '.join(missing)}. Install its wheel from PyPI.")
    return f"PyAV {av.__version__} on the CPU"


def _weights(weights: Pretrained, settings: Settings) -> str:
    pinned = with_revisions(open_store(settings.store), weights)
    weights_folder(pinned)
    return f"revision {str(pinned.revision)[:12]} is on this machine"


def _model_file(file: ModelFile, settings: Settings) -> str:
    try:
        shared_model_bytes(open_store(settings.store), file)
    except MissingModelFile as error:
        raise _Caveat(f"New models will estimate no keypoints. {error}") from error
    return f"is in {models_folder()}"
