"""Has Ray Tune run trials side by side.

The store, not Tune's own folder, knows what is finished: Tune pickles its state, and resumes only a search
that is unchanged.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

from ray import tune

from sidespin.compute.resources import Capacity
from sidespin.compute.waiting import Wait
from sidespin.runs.context import RunContext
from sidespin.tuning.search import Search
from sidespin.tuning.space import Trial
from sidespin.tuning.worker import TrialWorker
from sidespin_models.errors import SidespinError

_POLL_SECONDS = 2
_QUIET = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would return from Ctrl-C as if the search were finished.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def tune_on_ray(
    search: Search, trials: Sequence[Trial], report_progress: Callable[[], None]
) -> dict[int, BaseException]:
    """Returns the faults, by trial, that restarts did not get over. Ray must be connected."""
    settings, compute = search.run.settings, search.run.plan.compute
    count = len(trials)
    placement = Capacity.usable(settings, compute).place(settings, compute, count, 1, cpus=1, grow_to=count)
    wait = Wait(settings, compute, placement.demand(workers=1))

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="sidespin-", ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, _QUIET),
    ):
        results = tune.Tuner(
            tune.with_resources(_Trainable, {"cpu": placement.cpus, "gpu": placement.gpus}),
            param_space={
                "run": RunContext(settings, search.run.state),  # Without the records that it has loaded.
                "placement": placement,
                "trial": tune.grid_search(list(trials)),
            },
            tune_config=tune.TuneConfig(
                max_concurrent_trials=placement.concurrency,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Poll(report_progress, wait.check)],
                failure_config=tune.FailureConfig(max_failures=compute.restarts),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        return {one.config["trial"].number: _cause(one.error) for one in results if one.error}


class _Poll(tune.Callback):
    """Makes some calls every few seconds, in the driver."""

    def __init__(self, *calls: Callable[[], None]) -> None:
        self.calls, self.last = calls, time.monotonic()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks for a restore, which is never asked of it."""
        return _Poll, ()

    def on_step_end(self, **_: Any) -> None:
        if time.monotonic() - self.last > _POLL_SECONDS:
            for call in self.calls:
                call()
            self.last = time.monotonic()


class _Trainable(tune.Trainable):
    """A step is a fold. One process serves trial after trial, as it takes seconds to start."""

    worker: TrialWorker | None = None

    def step(self) -> dict[str, bool]:
        # Not in `setup`, whose faults Tune reports only as the death of the process.
        self.worker = self.worker or TrialWorker(
            Search(self.config["run"]), self.config["placement"].prepare_worker()
        )
        return {"done": self.worker.advance(self.config["trial"])}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        return None

    def cleanup(self) -> None:
        if self.worker:
            self.worker.close()


def _cause(error: BaseException) -> BaseException:
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, SidespinError) else error
