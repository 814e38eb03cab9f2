"""Workspaces with tiny recipes, and the command line as a user calls it."""

import json
import os
import shutil
import subprocess
import sys

import yaml

from sidespin.settings.load import merged
from sidespin.sports import SPORTS
from sidespin.workspace import SETTINGS_FILE, Workspace
from tests.forked import Forked

SIDESPIN = [sys.executable, "-m", "sidespin"]
# The ridge learns the tests' competitions by itself, so the Mixer need not.
_QUICK = {"schedule": {"settle_seconds": 0}, "skating": {"model": {"training": {"epochs": 3}}}}


def tiny_workspace(folder, **changes):
    """`changes` are settings, such as `store="s3://..."` or `skating={"seed": 1}`."""
    settings = {name: sport.synthetic.SETTINGS for name, sport in SPORTS.items()}
    Workspace.create(folder)
    return change_settings(folder, **merged(merged(settings, _QUICK), changes))


def change_settings(folder, **changes):
    path = folder / SETTINGS_FILE
    path.write_text(yaml.safe_dump(merged(yaml.safe_load(path.read_text()), changes)))
    return Workspace.open(folder)


def command(workspace, *arguments):
    return [*SIDESPIN, "-C", str(workspace.folder), *map(str, arguments)]


def started(workspace, *arguments, **options):
    return Forked(["-C", workspace.folder, *arguments], **options)


def sidespin(workspace, *arguments, status=0, fresh=False):
    """Run a command in its own process, which is forked unless it has to be a `fresh` interpreter."""
    if fresh:
        finished = subprocess.run(command(workspace, *arguments), capture_output=True, text=True)
    else:
        process = started(workspace, *arguments)
        finished = subprocess.CompletedProcess(arguments, process.wait(), *process.communicate())
    assert finished.returncode == status, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr and "leaked" not in finished.stderr, finished.stderr
    return finished


def sidespin_json(workspace, *arguments, **options):
    return json.loads(sidespin(workspace, *arguments, "--json", **options).stdout)


def copied(workspace, folder):
    return Workspace.open(shutil.copytree(workspace.folder, folder))


def dvc_pull(folder):
    own_state = os.environ | {"DVC_SITE_CACHE_DIR": str(folder / ".dvc" / "tmp" / "site")}
    subprocess.run([sys.executable, "-m", "dvc", "pull", "--quiet"], cwd=folder, env=own_state, check=True)
