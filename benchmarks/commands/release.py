"""One release's command line, run from its source with this environment's libraries."""

import compileall
import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from huggingface_hub.constants import HF_HOME

from sidespin_models.encoders import model_files

_CHECKOUT = Path(__file__).parents[2]
_PACKAGES = ("dags", "components", "models")
_FIRST_RELEASE = "e431cdd"


@dataclass(frozen=True)
class Release:
    source: Path
    folder: Path
    """For its workspaces."""

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for package in _PACKAGES:
            compileall.compile_dir(self.source / package, quiet=1)

    @classmethod
    def checkout(cls, folder: Path) -> Self:
        return cls(_CHECKOUT, folder)

    @classmethod
    def first(cls, folder: Path, source: Path | None) -> Self:
        if source is None:
            archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE, *_PACKAGES], cwd=_CHECKOUT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(source := folder / "source", filter="data")
        return cls(source.resolve(), folder)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def new_workspace(self, settings: str = "") -> Path:
        self.seconds("init", folder := self.new_folder(), "--profile", "cpu")
        with (folder / "sidespin.yaml").open("a") as file:
            file.write(f"\n{settings}")
        return folder

    def forget(self) -> None:
        """Empty its cache. Only the downloaded models stay."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        own = {
            "PYTHONPATH": os.pathsep.join(str(self.source / name) for name in _PACKAGES),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "HF_HOME": HF_HOME,
            model_files.FOLDER: str(model_files.models_folder()),
        }
        return subprocess.Popen(
            [sys.executable, "-m", "sidespin", *map(str, arguments)],
            env=os.environ | own,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def seconds(self, *arguments: object) -> float:
        start, process = time.perf_counter(), self.start(*arguments)
        said = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{process.args!r} failed:\n{said}")
        return time.perf_counter() - start

    def median_seconds(self, *arguments: object) -> float:
        """For a command that does the same each time."""
        return statistics.median(self.seconds(*arguments) for _ in range(3))
