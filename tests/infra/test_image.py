"""What the image repeats of the rest of the project must agree with it."""

import re
import shlex

import yaml

from sidespin_models.privacy import silence_telemetry
from tests.infra.stack import INFRA, ROOT


def test_the_image_silences_all_that_the_package_does(monkeypatch):
    silenced = {}
    monkeypatch.setattr("os.environ", silenced)
    silence_telemetry()
    monkeypatch.undo()

    (line,) = re.findall("^ENV (.*)", (INFRA / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    assert silenced
    assert silenced.items() <= dict(pair.split("=", 1) for pair in shlex.split(line)).items()


def test_kuberay_is_told_the_version_of_ray_that_the_image_installs():
    version = yaml.safe_load((INFRA / "kubernetes" / "ray.yaml").read_text())["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()
