"""A sport's experiment in MLflow, which has one run for each training."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType

from sidespin.registry.connection import is_server, mlflow_client, tolerating
from sidespin.registry.sqlite import artifact_root
from sidespin.settings import Settings
from sidespin_models.errors import InfrastructureError
from sidespin_models.interface import Json

TRAINING_KEY = "training_key"
"""The tag by which a training's run and its versions are found."""


def ui_page(path: str) -> str:
    """A page of MLflow's UI, relative to its address."""
    # Without the query, MLflow opens in its layout for language models, which hides the registry.
    return f"#/{path}?workflowType=machine_learning"


class Experiment:
    """Whatever writes to it restores what has been deleted in the UI, as the runs hold the models' files."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings = settings
        self.name = name

    def id(self) -> str:
        with self._client() as client:
            if (experiment := client.get_experiment_by_name(self.name)) is None:
                artifacts = None if is_server(self.settings) else artifact_root(self.settings.registry)
                with tolerating("RESOURCE_ALREADY_EXISTS"):
                    client.create_experiment(self.name, artifacts)
                experiment = client.get_experiment_by_name(self.name)
            if experiment.lifecycle_stage == "deleted":
                with tolerating("RESOURCE_DOES_NOT_EXIST"):  # Another process was quicker.
                    client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id

    def run_of(self, training: str) -> str:
        with self._client() as client:
            experiment = self.id()
            if earlier := _runs(client, experiment, training):
                return _restored(client, earlier[-1]).info.run_id
            run = client.create_run(experiment, tags={TRAINING_KEY: training}, run_name=training[:8])
            client.set_terminated(run.info.run_id)
        return run.info.run_id

    @contextmanager
    def tracked_run(self, training: str, parameters: Json) -> Iterator[str]:
        """Shows the training's run as running, also when the training is a resumed one."""
        run_id = self.run_of(training)
        with self._client() as client:
            if not client.get_run(run_id).data.params:
                client.log_batch(run_id, params=[Param(key, str(value)) for key, value in _flat(parameters)])
            client.update_run(run_id, "RUNNING")
        try:
            yield run_id
        except BaseException:
            with suppress(InfrastructureError), self._client() as client:
                client.set_terminated(run_id, "FAILED")
            raise
        with self._client() as client:
            client.set_terminated(run_id)

    def log_metrics(self, run_id: str, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, step) for step, found in steps.items() for key, value in found.items()
        ]
        with self._client() as client:
            client.log_batch(run_id, metrics=metrics)

    def update_run(self, run_id: str, tags: Mapping[str, str], metrics: Mapping[str, float]) -> None:
        """Write those that differ."""
        with self._client() as client:
            present = _restored(client, client.get_run(run_id)).data
            if new := [RunTag(key, value) for key, value in tags.items() if present.tags.get(key) != value]:
                client.log_batch(run_id, tags=new)
        if changed := {key: value for key, value in metrics.items() if present.metrics.get(key) != value}:
            self.log_metrics(run_id, {0: changed})

    def log_report(self, run_id: str, name: str, page: bytes) -> None:
        with self._client() as client:
            client.log_text(run_id, page.decode(), f"reports/{name}")

    def url_of(self, run_id: str, artifact: str = "") -> str | None:
        """A page of MLflow's UI, as a browser reaches it. A SQLite registry has one only under `up`."""
        address = os.environ.get("SIDESPIN_MLFLOW_UI") or (
            is_server(self.settings) and self.settings.registry
        )
        return f"{address.rstrip('/')}/{run_page(self.id(), run_id, artifact)}" if address else None

    def is_tracked(self, training: str) -> bool:
        """Whether a run has the training's parameters. It writes nothing."""
        with self._client() as client:
            return any(run.data.params for run in self._runs_of(client, training))

    def has_model(self, training: str) -> bool:
        """Whether a run holds the training's files. It writes nothing."""
        with self._client() as client:
            runs = self._runs_of(client, training)
            return any(client.list_artifacts(run.info.run_id, "model") for run in runs)

    def _runs_of(self, client: Any, training: str) -> list[Any]:
        experiment = client.get_experiment_by_name(self.name)
        return _runs(client, experiment.experiment_id, training) if experiment else []

    def _client(self) -> AbstractContextManager[Any]:
        return mlflow_client(self.settings)


def run_page(experiment_id: str, run_id: str, artifact: str = "") -> str:
    run = f"experiments/{experiment_id}/runs/{run_id}"
    return ui_page(f"{run}/artifacts/{artifact}" if artifact else run)


def _runs(client: Any, experiment_id: str, training: str) -> list[Any]:
    """Newest first, deleted ones too."""
    return client.search_runs([experiment_id], f"tags.{TRAINING_KEY} = '{training}'", ViewType.ALL)


def _restored(client: Any, run: Any) -> Any:
    if run.info.lifecycle_stage == "deleted":
        client.restore_run(run.info.run_id)
    return run


def _flat(values: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
