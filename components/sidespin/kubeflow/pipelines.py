"""Each sport's two pipelines: from the inbox to a registered candidate, and promotion by tag."""

import logging
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from sidespin.kubeflow import components
from sidespin.kubeflow.pods import component, make_room_for_ray
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.steps import STEPS, Step
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)

_RUN_ID = dsl.PIPELINE_JOB_ID_PLACEHOLDER
_SHARED = {"store": "s3://bucket/prefix", "inbox": "s3://bucket/prefix", "registry": "an MLflow server's URL"}


def compile_pipelines(settings: Settings, folder: Path, image: str) -> list[Path]:
    """Write every pipeline. The settings become a parameter's default, and size the pods."""
    if problem := unshared(settings):
        log.warning("These pipelines will run under kfp.local only. %s", problem)
    return [
        write(build(settings, sport, image), folder) for sport in SPORTS for build in (retraining, promotion)
    ]


def write(pipeline: Any, folder: Path) -> Path:
    path = folder / f"{pipeline.name}.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        compiler.Compiler().compile(pipeline, str(path))
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}. Name another folder.") from error
    return path


def unshared(settings: Settings) -> str | None:
    """What pods could not share, with the remedy."""
    local = [name for name in _SHARED if "://" not in getattr(settings, name)]
    if not local:
        return None
    remedy = ", ".join(f"{name} to {_SHARED[name]}" for name in local)
    return f"Kubeflow's pods cannot reach this machine's folders. In sidespin.yaml, set {remedy}."


def retraining(compiled_for: Settings, sport: str, image: str) -> Any:
    name, default = f"sidespin-{sport}-retrain", compiled_for.model_dump_json()

    def run(step: Step, settings: str, state: str) -> str:
        task = component(components.step, image, step)(name=step.name, settings=settings, state=state)
        if step.on_ray and compiled_for.ray == "local":
            make_room_for_ray(task, step, compiled_for)
        return task.output

    def pipeline(settings: str = default, overrides: list[str] = [], data_version: int = 0) -> None:  # noqa: B006
        """Take what is new in the inbox all the way to a registered candidate.

        Args:
            settings: The workspace's settings, as JSON.
            overrides: Settings to change for this run, each as key=value. They make it an experiment.
            data_version: An earlier data version to train on, or 0 for the newest.
        """
        with _reporting_failure(name, image, settings):
            ingested = component(components.ingest, image)(settings=settings, sport=sport)
            plan = component(components.pin, image)(
                settings=settings, sport=sport, overrides=overrides, data_version=data_version
            ).after(ingested)
            state = run(STEPS[0], settings, plan.output)
            # A night with nothing new must not start a GPU node.
            has_work = component(components.has_work, image)(state=state).output
            with dsl.If(has_work == True, name="something-new"):  # noqa: E712
                for step in STEPS[1:]:
                    state = run(step, settings, state)
                published = component(components.publish, image)(settings=settings, state=state)
                _finish(image, settings).after(published)
            with dsl.If(has_work == False, name="nothing-new"):  # noqa: E712
                _finish(image, settings)

    return dsl.pipeline(pipeline, name=name)


def promotion(compiled_for: Settings, sport: str, image: str) -> Any:
    name, default = f"sidespin-{sport}-promote", compiled_for.model_dump_json()

    def pipeline(settings: str = default) -> None:
        """Promote the version that an approver has tagged in MLflow, and check the live model.

        Args:
            settings: The workspace's settings, as JSON.
        """
        with _reporting_failure(name, image, settings):
            promoted = component(components.promote, image)(settings=settings, sport=sport)
            checked = component(components.check_live, image)(settings=settings, sport=sport).after(promoted)
            _finish(image, settings).after(checked)

    return dsl.pipeline(pipeline, name=name)


def _reporting_failure(pipeline: str, image: str, settings: str) -> dsl.ExitHandler:
    """Every way through the block must end in `_finish`."""
    report = component(components.report_failure, image)
    return dsl.ExitHandler(report(settings=settings, pipeline=pipeline, run_id=_RUN_ID))


def _finish(image: str, settings: str) -> dsl.PipelineTask:
    return component(components.finish, image)(settings=settings, run_id=_RUN_ID)
