"""Tries everything that a run depends on, and says what does not work."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import av
import torch
from pydantic import BaseModel

from sidespin.cluster.jobs import check_cluster
from sidespin.compute.resources import Capacity
from sidespin.compute.session import connect, ray_session
from sidespin.registry.tracking import Registry, tracking_uri
from sidespin.runs.lineage import named_weights, with_revisions
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.media import nvdec
from sidespin_models.recipe import Pretrained

_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg2video", "aac")


class Finding(BaseModel):
    name: str
    state: Literal["ok", "warning", "fail"]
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
        "cuda": _cuda,
        "decoders": _decoders,
    }
    for sport in SPORTS:
        checks |= {weights.name: partial(_weights, weights) for weights in named_weights(settings.of(sport))}
    for name, check in checks.items():
        try:
            yield Finding(name=name, state="ok", detail=check(settings))
        except _Caveat as caveat:
            yield Finding(name=name, state="warning", detail=str(caveat))
        except (SidespinError, OSError) as error:
            yield Finding(name=name, state="fail", detail=str(error))


def _store(settings: Settings) -> str:
    store, key = open_store(settings.store), f"doctor/{uuid.uuid4().hex}"
    try:
        if not store.create(key, b"first") or store.create(key, b"second") or store.read(key) != b"first":
            raise InfrastructureError(
                f"{settings.store} ignores conditional writes, which the ledger relies on."
            )
    finally:
        store.delete(key)
    return f"{settings.store} takes conditional writes"


def _inbox(settings: Settings) -> str:
    inbox = open_store(settings.inbox)
    if not inbox.reachable():
        raise _Caveat(f"{settings.inbox} does not exist. Make it, or correct `inbox` in sidespin.yaml.")
    next(inbox.entries(""), None)
    return f"{settings.inbox} can be listed"


def _registry(settings: Settings) -> str:
    Registry(settings, next(iter(SPORTS))).check()
    return f"MLflow answers at {tracking_uri(settings)}"


def _ray(settings: Settings) -> str:
    if settings.ray != "local":
        return check_cluster(settings)
    with ray_session():
        connect(settings)
        capacity = Capacity.of_cluster()
    return f"starts here, with {sum(capacity.node_cpus):g} CPUs and {capacity.gpus} GPUs"


def _cuda(settings: Settings) -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    if settings.ray == "local" and settings.compute.device == "cuda":
        raise InfrastructureError(
            "compute.device is cuda, but PyTorch finds no GPU. Check the NVIDIA driver."
        )
    if settings.ray == "local" and settings.profile == "cuda":
        raise _Caveat("PyTorch finds no GPU, and the cuda profile is very slow without one.")
    return "no GPU on this machine"


def _decoders(settings: Settings) -> str:
    if missing := [codec for codec in _CODECS if codec not in av.codecs_available]:
        raise _Caveat(f"This build of PyAV lacks {', '.join(missing)}. Install its wheel from PyPI.")
    if not torch.cuda.is_available():
        return f"PyAV {av.__version__} on the CPU"
    if nvdec.library() is None:
        raise _Caveat("Video is decoded on the CPU. Install sidespin's `cuda` extra to decode on the GPU.")
    return f"PyNvVideoCodec on the GPU, and PyAV {av.__version__} on the CPU"


def _weights(weights: Pretrained, settings: Settings) -> str:
    pinned = with_revisions(open_store(settings.store), weights)
    weights_folder(pinned)
    return f"revision {str(pinned.revision)[:12]} is on this machine"
