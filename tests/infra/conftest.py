import json
import shutil
import subprocess
import sys

import pytest

from tests.infra.stack import INFRA, compose_config


@pytest.fixture
def stack(tmp_path):
    """A copy of the Compose folder, with new secrets."""
    folder = shutil.copytree(INFRA / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns(".env"))
    subprocess.run([sys.executable, folder / "new_secrets.py"], check=True)
    return folder


@pytest.fixture
def services(stack):
    finished = compose_config(stack)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)["services"]
