"""MLflow, as one sport's experiment and registered model."""

import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from sidespin.inference.bundle import VERSION_FILE
from sidespin.registry.ownership import check_store, incomplete, store_tags
from sidespin.settings import Settings
from sidespin.storage.local import LocalStore
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Json

CHAMPION = "champion"
APPROVED_BY = "approved_by"


def tracking_uri(settings: Settings) -> str:
    """What to give MLflow as MLFLOW_TRACKING_URI."""
    return settings.registry if is_server(settings) else f"sqlite:///{settings.registry}/mlflow.db"


def is_server(settings: Settings) -> bool:
    return "://" in settings.registry


class Registry:
    def __init__(self, settings: Settings, sport: str) -> None:
        self.settings = settings
        self.sport = sport
        self.name = f"sidespin-{sport}"

    def run_of(self, training: str) -> str:
        """The training's MLflow run."""
        with self._client() as client:
            experiment = self._experiment(client)
            if earlier := client.search_runs([experiment], f"tags.training_key = '{training}'"):
                return earlier[-1].info.run_id
            run_id = client.create_run(
                experiment, tags={"training_key": training}, run_name=training[:8]
            ).info.run_id
            client.set_terminated(run_id)
        return run_id

    @contextmanager
    def tracked_run(self, training: str, parameters: Json) -> Iterator[str]:
        """Shows the training's run as running, also when the training is a resumed one."""
        self._model()  # Another store's registry is refused before the training, not after it.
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

    def log_report(self, run_id: str, name: str, page: bytes) -> None:
        with self._client() as client:
            client.log_text(run_id, page.decode(), f"reports/{name}")

    def url_of(self, run_id: str, artifact: str = "") -> str | None:
        """A page of MLflow's UI, as a browser reaches it. A SQLite registry has one only under `up`."""
        address = os.environ.get("SIDESPIN_MLFLOW_UI") or (
            is_server(self.settings) and self.settings.registry
        )
        if not address:
            return None
        with self._client() as client:
            page = f"{address.rstrip('/')}/#/experiments/{self._experiment(client)}/runs/{run_id}"
        # Without the query, MLflow opens in its layout for language models, which hides the registry.
        return (f"{page}/artifacts/{artifact}" if artifact else page) + "?workflowType=machine_learning"

    def create_version(self, run_id: str, model: Path, lineage: dict[str, str]) -> int:
        with self._client() as client:
            if self._model() is None:
                with _tolerating("RESOURCE_ALREADY_EXISTS"):
                    client.create_registered_model(self.name, tags=store_tags(self.settings))
            client.log_artifacts(run_id, str(model), "model")
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            return int(client.create_model_version(self.name, source, run_id, tags=lineage).version)

    def versions_of(self, training: str) -> list[int]:
        """Creating a version has no idempotency key, so a crash or a race can leave several. Oldest first."""
        with self._client() as client:
            found = client.search_model_versions(f"name = '{self.name}' and tags.training_key = '{training}'")
        return sorted(int(version.version) for version in found)

    def delete_other_versions(self, training: str, keep: int) -> None:
        for version in set(self.versions_of(training)) - {keep}:
            with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
                client.delete_model_version(self.name, str(version))

    def write_version(self, training: str, version: int) -> None:
        """Put the number among the model's files, for its answers to name."""
        run_id = self.run_of(training)
        with self._client() as client:
            client.log_text(run_id, str(version), f"model/data/{VERSION_FILE}")

    def show_verdict(self, version: int, verdict: str, gate_key: str, why: str, report: str | None) -> None:
        """An approval of the earlier verdict does not carry over."""
        self.clear_approval(version)
        paragraphs = [
            f"Verdict: {verdict}. {_quoted(why)}",  # MLflow renders Markdown, and `why` may quote users.
            report and f"[Read the report]({report})",
            f"To approve, add the tag `{APPROVED_BY}` with your name." if verdict == "pass" else None,
        ]
        with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
            client.set_model_version_tag(self.name, str(version), "verdict", verdict)
            client.set_model_version_tag(self.name, str(version), "evaluation", gate_key)
            client.update_model_version(self.name, str(version), "\n\n".join(filter(None, paragraphs)))

    def approvals(self) -> dict[int, str]:
        """The `approved_by` tags by version, newest version first."""
        with self._client() as client:
            found = client.search_model_versions(f"name = '{self.name}' and tags.{APPROVED_BY} LIKE '%'")
        names = {int(version.version): version.tags.get(APPROVED_BY, "").strip() for version in found}
        return {version: names[version] for version in sorted(names, reverse=True) if names[version]}

    def tag_approval(self, version: int, name: str) -> None:
        """What an approver does in MLflow's UI."""
        with self._client() as client:
            client.set_model_version_tag(self.name, str(version), APPROVED_BY, name)

    def clear_approval(self, version: int) -> None:
        with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
            client.delete_model_version_tag(self.name, str(version), APPROVED_BY)

    def champion(self) -> int | None:
        if (model := self._model()) is None:
            raise self.incomplete()
        return int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None

    def set_champion(self, version: int | None) -> None:
        with self._client() as client:
            if version:
                client.set_registered_model_alias(self.name, CHAMPION, str(version))
            else:
                client.delete_registered_model_alias(self.name, CHAMPION)

    def download_model(self, version: int, folder: Path) -> Path:
        """The folder stays empty if the version or its files have been deleted."""
        with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
            run_id = client.get_model_version(self.name, str(version)).run_id
            if client.list_artifacts(run_id, "model"):
                return Path(client.download_artifacts(run_id, "model", str(folder)))
        return folder

    def incomplete(self) -> InputError:
        return incomplete(self.settings, self.sport)

    def has_seen(self, training: str) -> bool:
        """Whether the training was ever registered here. Deleting a version leaves its run."""
        if self.versions_of(training):
            return True
        with self._client() as client:
            experiment = client.get_experiment_by_name(self.name)
            query = f"tags.training_key = '{training}'"
            runs = client.search_runs([experiment.experiment_id], query) if experiment else []
            return any(client.list_artifacts(run.info.run_id, "model") for run in runs)

    def tags(self) -> dict[str, str] | None:
        """The registered model's, whichever store it belongs to. None if there is no such model."""
        with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
            return dict(client.get_registered_model(self.name).tags)
        return None

    def set_tags(self, tags: Mapping[str, str]) -> None:
        with self._client() as client:
            for key, value in tags.items():
                client.set_registered_model_tag(self.name, key, value)

    def check(self) -> None:
        """Raise unless the registry answers."""
        with self._client() as client:
            client.search_registered_models(max_results=1)

    def _model(self) -> Any:
        """The registered model, if there is one. Two ledgers would keep undoing each other's alias."""
        with self._client() as client, _tolerating("RESOURCE_DOES_NOT_EXIST"):
            model = client.get_registered_model(self.name)
            check_store(self.settings, self.sport, model.tags)
            return model
        return None

    def _experiment(self, client: Any) -> str:
        if client.get_experiment_by_name(self.name) is None:
            artifacts = None if is_server(self.settings) else artifact_root(self.settings.registry)
            with _tolerating("RESOURCE_ALREADY_EXISTS"):
                client.create_experiment(self.name, artifacts)
        return client.get_experiment_by_name(self.name).experiment_id

    @contextmanager
    def _client(self) -> Iterator[Any]:
        # MLflow remembers each run's folder by the run's id alone, which a copied workspace shares.
        _artifact_repos_cache.clear()
        try:
            yield _connect(
                tracking_uri(self.settings), None if is_server(self.settings) else self.settings.registry
            )
        except MlflowException as error:
            raise InfrastructureError(
                f"MLflow at {self.settings.registry} failed: {str(error.message).splitlines()[0][:300]} "
                "Check that it is up and that the credentials hold, then run the same command again."
            ) from error


@cache
def _connect(uri: str, folder: str | None) -> Any:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
    if folder is None:
        return MlflowClient(uri, uri)
    if not Path(folder, "mlflow.db").exists():
        _create_database(Path(folder))
    client = MlflowClient(uri, uri)
    if os.access(Path(folder, "mlflow.db"), os.W_OK):
        follow_move(folder)
    return client


def _create_database(folder: Path) -> None:
    """It appears whole, so that readers need no lock, and a kill leaves no half-made tables."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = f"sqlite:///{scratch}/mlflow.db"
        MlflowClient(draft, draft).search_registered_models(max_results=1)
        LocalStore(folder).create("mlflow.db", Path(scratch, "mlflow.db").read_bytes())


@contextmanager
def _tolerating(code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


def _flat(values: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _quoted(text: str) -> str:
    return "".join(f"\\{character}" if character in "\\`*_[]<>&!" else character for character in text)


_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(registry: str) -> str:
    return Path(registry, "artifacts").as_uri()


def follow_move(registry: str) -> None:
    here = artifact_root(registry)
    with closing(sqlite3.connect(Path(registry, "mlflow.db"), timeout=30)) as database:
        ours = "SELECT DISTINCT artifact_location FROM experiments WHERE name LIKE 'sidespin-%'"
        for (there,) in database.execute(f"{ours} AND artifact_location != ?", (here,)).fetchall():
            relocate(database, there, here)


def relocate(database: sqlite3.Connection, there: str, here: str) -> None:
    with database:
        for table, column in _COLUMNS:
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (there, here))
