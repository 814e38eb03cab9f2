"""A sport's registered model in MLflow: its versions, their tags and the alias."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sidespin.inference.bundle import VERSION_FILE
from sidespin.registry.connection import mlflow_client, tolerating
from sidespin.registry.experiment import Experiment
from sidespin.registry.ownership import check_store, incomplete, store_tags
from sidespin.settings import Settings
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

CHAMPION = "champion"
APPROVED_BY = "approved_by"


class Registry:
    def __init__(self, settings: Settings, sport: str) -> None:
        self.settings = settings
        self.sport = sport
        self.name = f"sidespin-{sport}"
        self.experiment = Experiment(settings, self.name)

    def create_version(self, run_id: str, model: Path, lineage: dict[str, str]) -> int:
        with self._client() as client:
            if self._model() is None:
                with tolerating("RESOURCE_ALREADY_EXISTS"):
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
            with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
                client.delete_model_version(self.name, str(version))

    def write_version(self, training: str, version: int) -> None:
        """Put the number among the model's files, for its answers to name."""
        run_id = self.experiment.run_of(training)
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
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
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
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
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
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
            run_id = client.get_model_version(self.name, str(version)).run_id
            if client.list_artifacts(run_id, "model"):
                return Path(client.download_artifacts(run_id, "model", str(folder)))
        return folder

    def incomplete(self) -> InputError:
        return incomplete(self.settings, self.sport)

    def has_seen(self, training: str) -> bool:
        """Whether the training was ever registered here. Deleting a version leaves its run."""
        return bool(self.versions_of(training)) or self.experiment.has_model(training)

    def tracked_run(self, training: str, parameters: Json) -> AbstractContextManager[str]:
        self._model()  # Another store's registry is refused before the training, not after it.
        return self.experiment.tracked_run(training, parameters)

    def tags(self) -> dict[str, str] | None:
        """The registered model's, whichever store it belongs to. None if there is no such model."""
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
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
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
            model = client.get_registered_model(self.name)
            check_store(self.settings, self.sport, model.tags)
            return model
        return None

    def _client(self) -> AbstractContextManager[Any]:
        return mlflow_client(self.settings)


def _quoted(text: str) -> str:
    return "".join(f"\\{character}" if character in "\\`*_[]<>&!" else character for character in text)
