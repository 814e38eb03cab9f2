"""A workspace is a folder with sidespin.yaml and data.dvc."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock

from sidespin.data import dvc
from sidespin.data.versions import newest_version
from sidespin.settings import Settings
from sidespin.settings.load import read_settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.local import LocalStore
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

SETTINGS_FILE = "sidespin.yaml"

_TEMPLATE = """\
# `sidespin settings` lists every setting with its value.

profile: {profile:<10} # cpu: small pretrained encoders; cuda: the papers' at full size

# Going from laptop to cluster changes these four and nothing else.
store: store        # a folder, or s3://bucket/prefix
inbox: inbox        # a folder or S3 prefix, holding <sport>/<competition>/
registry: registry  # a folder for MLflow's SQLite, or an MLflow server's URL
ray: local          # or the URL of a Ray cluster's dashboard

# Each sport has its own section, for example:
# skating:
#   gate:
#     margin: 0.1                  # how much worse than the champion a challenger may be
#     floors: {{tes_spearman: 0.3}}
"""
_IGNORED = ("/data", "/inbox", "/registry", "/reports", "/store", "/.sidespin")


@dataclass(frozen=True)
class Workspace:
    folder: Path
    settings: Settings

    @classmethod
    def open(cls, folder: Path | None = None) -> Self:
        """Open the folder; by default SIDESPIN_WORKSPACE, else the current one."""
        folder = (folder or Path(os.environ.get("SIDESPIN_WORKSPACE", "."))).resolve()
        if not (folder / SETTINGS_FILE).is_file():
            raise InputError(
                f"{folder} is not a workspace: it has no {SETTINGS_FILE}. "
                "Make one with `sidespin init DIR`, or name one with `sidespin -C DIR`."
            )
        return cls(folder, read_settings(folder / SETTINGS_FILE))

    @classmethod
    def create(cls, folder: Path, profile: str = "cpu", sections: Json | None = None) -> Self:
        """Make a workspace. `sections` are further settings to write."""
        for name in (SETTINGS_FILE, dvc.POINTER_FILE):
            if (folder / name).exists():
                raise InputError(f"{folder} already has a {name}. Use it as it is, or name a new folder.")
        if folder.is_file():
            raise InputError(f"{folder} is a file. Name a folder.")
        for sport in SPORTS:
            (folder / "inbox" / sport).mkdir(parents=True, exist_ok=True)
        with (folder / ".gitignore").open("a") as file:
            file.write("\n" + "\n".join(_IGNORED) + "\n")
        text = _TEMPLATE.format(profile=profile) + ("\n" + yaml.safe_dump(sections) if sections else "")
        LocalStore(folder).write(SETTINGS_FILE, text.encode())
        workspace = cls.open(folder)
        workspace.follow_data()
        return workspace

    @property
    def store(self) -> Store:
        return open_store(self.settings.store)

    @property
    def reports(self) -> Path:
        """The folder for what commands write for people to open."""
        (self.folder / "reports").mkdir(exist_ok=True)
        return self.folder / "reports"

    def lock(self, name: str) -> FileLock:
        """A lock among this machine's processes, which ends with its holder."""
        return FileLock(self.folder / ".sidespin" / f"{name}.lock")

    def follow_data(self) -> None:
        """Point data.dvc at the newest data version, so that plain `dvc pull` fetches it."""
        with self.lock("data"):
            pointer = newest_version(self.store).pointer or dvc.write_manifest(self.store, {})
            dvc.point_at(self.folder, self.store, pointer)
