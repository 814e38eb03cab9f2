"""What the image repeats of the rest of the project must agree with it."""

import re
import shlex

import yaml

from sidespin_models import _NO_TELEMETRY
from tests.infra.stack import INFRA, ROOT


def test_the_image_silences_all_that_the_package_does():
    (line,) = re.findall("^ENV (.*)", (INFRA / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    assert _NO_TELEMETRY.items() <= dict(pair.split("=", 1) for pair in shlex.split(line)).items()


def test_kuberay_is_told_the_version_of_ray_that_the_image_installs():
    version = yaml.safe_load((INFRA / "kubernetes" / "ray.yaml").read_text())["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()
