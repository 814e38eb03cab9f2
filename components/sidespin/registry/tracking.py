"""A sport's registered model in MLflow: its versions, their tags and the alias."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidespin.inference.bundle import VERSION_FILE
from sidespin.registry.connection import mlflow_client, tolerating
from sidespin.registry.experiment import TRAINING_KEY, Experiment
from sidespin.registry.ownership import check_store, incomplete, store_tags
from sidespin.settings import Settings
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

CHAMPION = "champion"
APPROVED_BY = "approved_by"


@dataclass(frozen=True)
class Page:
    """What MLflow shows of the model or of a version."""

    description: str
    tags: dict[str, str]

    @property
    def approval_keys(self) -> list[str]:
        """People also type `Approved by`."""
        return [key for key in self.tags if re.fullmatch(r" *approved[-_ ]?by *", key, re.IGNORECASE)]

    @property
    def approver(self) -> str | None:
        """None without a tag, and empty for a tag without a name."""
        return max((self.tags[key].strip() for key in self.approval_keys), default=None)


@dataclass(frozen=True)
class VersionPage(Page):
    run_id: str


def model_name(sport: str) -> str:
    return f"sidespin-{sport}"


class Registry:
    def __init__(self, settings: Settings, sport: str) -> None:
        self.settings = settings
        self.sport = sport
        self.name = model_name(sport)
        self.experiment = Experiment(settings, self.name)

    def create_version(self, run_id: str, model: Path, tags: dict[str, str]) -> int:
        with self._client() as client:
            if self._model() is None:
                with tolerating("RESOURCE_ALREADY_EXISTS"):
                    client.create_registered_model(self.name, tags=store_tags(self.settings))
            client.log_artifacts(run_id, str(model), "model")
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            return int(client.create_model_version(self.name, source, run_id, tags=tags).version)

    def versions_of(self, training: str) -> list[int]:
        """Creating a version has no idempotency key, so a crash or a race can leave several. Oldest first."""
        with self._client() as client:
            found = client.search_model_versions(
                f"name = '{self.name}' and tags.{TRAINING_KEY} = '{training}'"
            )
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

    def version_pages(self) -> dict[int, VersionPage]:
        with self._client() as client:
            found = client.search_model_versions(f"name = '{self.name}'")
        return {
            int(one.version): VersionPage(one.description or "", dict(one.tags), one.run_id) for one in found
        }

    def model_page(self) -> Page | None:
        """Whichever store the model belongs to. None if there is no such model."""
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
            model = client.get_registered_model(self.name)
            return Page(model.description or "", dict(model.tags))
        return None

    def update_page(
        self, version: int | None, page: Page, description: str, tags: Mapping[str, str | None]
    ) -> None:
        """Write what differs from `page`: a version's, or with None the model's. None removes a tag."""
        if description != page.description:
            with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
                if version:
                    client.update_model_version(self.name, str(version), description)
                else:
                    client.update_registered_model(self.name, description)
        self.set_tags({key: value for key, value in tags.items() if page.tags.get(key) != value}, version)

    def approvals(self) -> dict[int | None, str]:
        """The names in `approved_by` tags by version, newest first, and under None in one on the model."""
        return {place: page.approver for place, page in self._pages().items() if page.approver is not None}

    def tag_approval(self, version: int | None, name: str) -> None:
        """What an approver does in MLflow's UI."""
        self.set_tags({APPROVED_BY: name}, version)

    def clear_approval(self, version: int | None) -> None:
        if page := self._pages().get(version):
            self.set_tags(dict.fromkeys(page.approval_keys), version)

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
        self._model()  # Another store's registry is refused as the training begins, not after it.
        return self.experiment.tracked_run(training, parameters)

    def tags(self) -> dict[str, str] | None:
        page = self.model_page()
        return page.tags if page else None

    def set_tags(self, tags: Mapping[str, str | None], version: int | None = None) -> None:
        """On the version, or else on the model. None removes a tag."""
        for key, value in tags.items():
            with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
                if version and value is None:
                    client.delete_model_version_tag(self.name, str(version), key)
                elif version:
                    client.set_model_version_tag(self.name, str(version), key, value)
                elif value is None:
                    client.delete_registered_model_tag(self.name, key)
                else:
                    client.set_registered_model_tag(self.name, key, value)

    def check(self) -> None:
        """Raise unless the registry answers."""
        with self._client() as client:
            client.search_registered_models(max_results=1)

    def _pages(self) -> dict[int | None, Page]:
        pages: dict[int | None, Page] = dict(sorted(self.version_pages().items(), reverse=True))
        if model := self.model_page():
            pages[None] = model
        return pages

    def _model(self) -> Any:
        """The registered model, if there is one. Two ledgers would keep undoing each other's alias."""
        with self._client() as client, tolerating("RESOURCE_DOES_NOT_EXIST"):
            model = client.get_registered_model(self.name)
            check_store(self.settings, self.sport, model.tags)
            return model
        return None

    def _client(self) -> AbstractContextManager[Any]:
        return mlflow_client(self.settings)
