"""The files under infra/, and the programs that read them."""

import os
import subprocess

from tests.servers import ROOT, program

INFRA = ROOT / "infra"


def tool(name):
    return program(name, ROOT / ".tools" / "infra" / "bin")


def compose_config(folder, *files):
    """In an empty environment, as the caller's own variables would overrule .env."""
    command = [tool("docker-compose"), *(f"--file={name}" for name in ("compose.yaml", *files))]
    command += ["--profile=*", "config", "--format=json"]
    environment = {"PATH": os.defpath, "HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
