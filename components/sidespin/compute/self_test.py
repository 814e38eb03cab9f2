"""Checks and times each sport's fast paths on a GPU worker, with the weights that a run would use."""

import logging
import tempfile
from pathlib import Path

from pydantic import BaseModel

from sidespin.compute.resources import Capacity, Placement, uses_gpus
from sidespin.compute.session import connect
from sidespin.compute.waiting import Wait
from sidespin.runs.lineage import with_revisions
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin_models.errors import SidespinError
from sidespin_models.gpu.checks import PathCheck, recorded, start_checks

log = logging.getLogger(__name__)


class SportTest(BaseModel):
    gpu: str | None = None
    """The card's name, once a kernel has run on it."""
    checks: list[PathCheck] = []
    failure: str | None = None


class SelfTest(BaseModel):
    sports: dict[str, SportTest] = {}
    """Empty if a run would take no GPU."""
    gpu_problem: str | None = None
    """Why it would not take one that is there."""


def self_test_on_ray(settings: Settings) -> SelfTest:
    import ray

    connect(settings)
    capacity = Capacity.usable(settings, settings.compute)
    if not (capacity.gpus and uses_gpus(settings, settings.compute, capacity.gpus)):
        return SelfTest(gpu_problem=capacity.gpu_problem)
    placement = capacity.place(settings, settings.compute, tasks=1, workers=1, cpus=1)
    task = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, max_retries=0)(self_test_sport)
    sports, wait = {}, Wait(settings, settings.compute, placement.demand(workers=1))
    for sport in SPORTS:
        log.info("Trying %s on a GPU worker. Compiling may take minutes.", sport)
        try:
            sports[sport] = wait.for_result(task.remote(settings, sport, placement))
        except ray.exceptions.RayError as error:
            sports[sport] = SportTest(failure=str(getattr(error, "cause", error)))
    return SelfTest(sports=sports)


def self_test_sport(settings: Settings, name: str, placement: Placement) -> SportTest:
    import torch

    from sidespin_models.gpu.device import first_line

    device, sport = placement.prepare_worker(), SPORTS[name]
    start_checks("timed" if placement.fast else "off")
    recipe = sport.recipe(**{key: getattr(settings.of(name), key) for key in sport.recipe.model_fields})
    gpu, failure = torch.cuda.get_device_name(device), None
    try:
        with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
            sport.family.self_test(with_revisions(open_store(settings.store), recipe), device, Path(scratch))
    except SidespinError as error:
        failure = str(error)
    except Exception as error:  # The checks so far show where it went wrong.
        failure = first_line(error)
    return SportTest(gpu=gpu, checks=recorded(), failure=failure)
