"""The files under infra/, and the programs that read them."""

import os
import shutil
import subprocess
import sys

from tests.servers import ROOT, program

INFRA = ROOT / "infra"


def tool(name):
    return program(name, ROOT / ".tools" / "infra" / "bin")


def new_stack(parent):
    """A copy of the Compose folder, with new secrets."""
    folder = shutil.copytree(INFRA / "compose", parent / "compose", ignore=shutil.ignore_patterns(".env"))
    subprocess.run([sys.executable, folder / "new_secrets.py"], check=True)
    return folder


def kustomized():
    return subprocess.check_output([tool("kustomize"), "build", INFRA / "kubernetes"], text=True)


def compose_config(folder, *files):
    """In an empty environment, as the caller's own variables would overrule .env."""
    command = [tool("docker-compose"), *(f"--file={name}" for name in ("compose.yaml", *files))]
    command += ["--profile=*", "config", "--format=json"]
    environment = {"PATH": os.defpath, "HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
