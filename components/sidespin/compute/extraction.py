"""Extracts features on Ray actors. A file that hangs or crashes one costs that file only."""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sidespin.compute.resources import Capacity, Placement
from sidespin.compute.session import connect
from sidespin.compute.waiting import Wait
from sidespin.data.dvc import object_key
from sidespin.hashing import digest
from sidespin.interface.samples import Sample
from sidespin.progress import progress
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import shared_model_bytes
from sidespin.runs.records import UnusableSample
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.feature_cache import write_features
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.gpu.checks import PathCheck, record, recorded, summarise, without_fast_paths
from sidespin_models.interface import Extracted, Recording
from sidespin_models.recipe import ModelFile, Recipe, sections_in

log = logging.getLogger(__name__)

FileSamples: TypeAlias = dict[str, Sample]
"""The samples of one file, by the names of their features."""

_FILES_PER_CALL = 16
_MOST_WORKERS_ASKED = 32
_MOST_CRASHES = 3
_TOO_LITTLE_MEMORY = (
    "Extraction workers are being killed, which points to too little memory. "
    "Free some, or lower compute.lanes, then run the same command again."
)


@dataclass(frozen=True)
class SampleOutcome:
    name: str
    usable: bool
    warning: str | None
    checks: list[PathCheck]
    """The worker's so far. Its own log reaches nobody."""


class ExtractionWorker:
    """Loads the encoders once, and commits each sample as soon as it is finished."""

    def load(self, store: str, sport: str, recipe: Recipe, placement: Placement) -> None:
        self.store, self.device = open_store(store), placement.prepare_worker()
        self.sport = sport_named(sport)
        for file in sections_in(recipe, ModelFile):
            shared_model_bytes(self.store, file)
        self.extractor = self.sport.family.extractor(recipe, self.device)

    def extract(self, jobs: list[FileSamples], retry: bool = False) -> Iterator[SampleOutcome]:
        """A `retry` after a crash is decoded on the CPU, in case the GPU's decoder was to blame."""
        on_cpu = without_fast_paths() if retry and self.device.type == "cuda" else nullcontext()
        with on_cpu, ExitStack() as stack:
            copies = [stack.enter_context(ExitStack()) for _ in jobs]
            unfinished = {name: place for place, job in enumerate(jobs) for name in job}
            for result in self.extractor.extract(map(self._recording, jobs, copies)):
                place = unfinished.pop(result.key)
                if unfinished.keys().isdisjoint(jobs[place]):
                    copies[place].close()  # A downloaded video takes much of a worker's disk.
                checks = recorded()
                if isinstance(result, Extracted):
                    write_features(self.store, result.key, result.features, summarise(checks))
                    yield SampleOutcome(result.key, True, result.warning, checks)
                else:
                    UnusableSample(reason=result.reason).save(self.store, result.key)
                    yield SampleOutcome(result.key, False, None, checks)

    def _recording(self, job: FileSamples, stack: ExitStack) -> Recording:
        first = next(iter(job.values()))
        paths = {
            role: stack.enter_context(self.store.local_copy(object_key(md5)))
            for role, md5 in first.files.items()
        }
        cuts = {name: self.sport.parse(sample).cut for name, sample in job.items()}
        return Recording(paths.pop("video"), first.video, paths, cuts)


@dataclass
class _Actor:
    handle: Any
    loading: Any
    results: Any = None
    jobs: list[FileSamples] = field(default_factory=list)
    heard: float = 0.0


def extract_on_ray(run: RunContext, recipe: Recipe, missing: Mapping[str, Sample]) -> int:
    """Fill the cache for the named samples, and say how many gave features."""
    connect(run.settings)
    jobs: dict[str, FileSamples] = {}
    for name, sample in missing.items():
        jobs.setdefault(digest(sample.files), {})[name] = sample
    compute = run.plan.compute
    # A cluster that could never train is refused before hours of extraction.
    capacity = Capacity.usable(run.settings, compute, compute.workers)
    grow_to = min(math.ceil(len(jobs) / _FILES_PER_CALL), _MOST_WORKERS_ASKED)
    placement = capacity.place(run.settings, compute, len(jobs), workers=1, cpus=4, grow_to=grow_to)
    with ThreadPoolExecutor(1) as beside:
        beside.submit(lambda: run.sport.family)  # The step needs it next, and it imports PyTorch.
        return _Pool(run, recipe, placement, list(jobs.values())).drain()


class _Pool:
    def __init__(
        self, run: RunContext, recipe: Recipe, placement: Placement, jobs: list[FileSamples]
    ) -> None:
        self.run, self.recipe, self.placement = run, recipe, placement
        size = min(_FILES_PER_CALL, math.ceil(len(jobs) / placement.concurrency))
        self.calls = deque(jobs[first : first + size] for first in range(0, len(jobs), size))
        self.total = sum(map(len, jobs))
        self.finished: dict[str, bool] = {}
        self.warnings = Counter[str]()
        self.suspects: set[str] = set()
        self.crashed: list[FileSamples] = []

    def drain(self) -> int:
        import ray

        wait = Wait(self.run.settings, self.run.plan.compute, self.placement.demand(workers=1))
        actors = [self._new_actor() for _ in range(self.placement.concurrency)]
        try:
            with progress("Extracting", self.total) as show:
                while self.calls or any(actor.jobs for actor in actors):
                    ready, _ = ray.wait(
                        [actor.loading or actor.results for actor in actors if actor.loading or actor.jobs],
                        timeout=1,
                    )
                    actors = [self._advance(actor, ready) for actor in actors]
                    if not self.calls:
                        actors = _dismiss_idle(actors)
                    show(len(self.finished), "")
                    if not ready:
                        wait.check()
        except (ray.exceptions.OutOfMemoryError, ray.exceptions.RayActorError):  # The latter while loading.
            raise InfrastructureError(_TOO_LITTLE_MEMORY) from None
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, SidespinError):
                raise error.cause from None
            raise
        finally:
            for actor in actors:
                ray.kill(actor.handle)
        for job in self.crashed:
            for name, sample in job.items():
                reason = (
                    f"{sample.video} hangs or crashes the decoder. Encode it again, and add the new file."
                )
                UnusableSample(reason=reason, crashed_in=self.run.split_key).save(self.run.store, name)
        for warning, count in self.warnings.items():
            log.warning("In %d of %d %ss: %s", count, self.total, self.run.sport.noun, warning)
        return sum(self.finished.values())

    def _new_actor(self) -> _Actor:
        import ray

        resources = {"num_cpus": self.placement.cpus, "num_gpus": self.placement.gpus}
        handle = ray.remote(**resources)(ExtractionWorker).remote()
        return _Actor(
            handle,
            handle.load.remote(self.run.settings.store, self.run.sport.name, self.recipe, self.placement),
        )

    def _advance(self, actor: _Actor, ready: list[Any]) -> _Actor:
        import ray

        if actor.loading:
            if actor.loading not in ready:
                return actor
            ray.get(actor.loading)
            actor.loading = None
        elif actor.jobs and actor.results in ready:
            try:
                self._note(ray.get(next(actor.results)))
                actor.heard = time.monotonic()
            except StopIteration:
                actor.jobs = []
            except ray.exceptions.RayActorError:
                return self._replace(actor)
        elif actor.jobs and time.monotonic() - actor.heard > self.run.plan.compute.stall_seconds:
            return self._replace(actor)
        if not actor.jobs and self.calls:
            actor.jobs, actor.heard = self.calls.popleft(), time.monotonic()
            retry = not self.suspects.isdisjoint(actor.jobs[0])
            actor.results = actor.handle.extract.remote(actor.jobs, retry)
        return actor

    def _note(self, outcome: SampleOutcome) -> None:
        self.finished[outcome.name] = outcome.usable
        record(outcome.checks)
        if outcome.warning:
            self.warnings[outcome.warning] += 1

    def _replace(self, actor: _Actor) -> _Actor:
        """Any file of the call may be to blame, so each gets one more try by itself."""
        import ray

        ray.kill(actor.handle)
        log.warning("An extraction worker hung or was lost. Its files are tried again one by one.")
        for job in actor.jobs:
            if left := {name: sample for name, sample in job.items() if name not in self.finished}:
                if self.suspects.isdisjoint(left):
                    self.suspects.update(left)
                    self.calls.append([left])
                else:
                    self.crashed.append(left)
        if len(self.crashed) > _MOST_CRASHES and not any(self.finished.values()):
            raise InfrastructureError(_TOO_LITTLE_MEMORY)
        return self._new_actor()


def _dismiss_idle(actors: list[_Actor]) -> list[_Actor]:
    """Returns the busy ones. An idle one would keep its node up, and a pending one would have one started."""
    import ray

    for actor in actors:
        if not actor.jobs:
            ray.kill(actor.handle)
    return [actor for actor in actors if actor.jobs]
