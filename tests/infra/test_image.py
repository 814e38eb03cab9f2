"""What the image repeats of the rest of the project must agree with it."""

import re
import shlex

import yaml

from sidespin_models import _NO_TELEMETRY
from tests.infra.stack import INFRA
from tests.servers import ROOT


def variables():
    (line,) = re.findall("^ENV (.*)", (INFRA / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    return dict(pair.split("=", 1) for pair in shlex.split(line))


def test_the_image_silences_all_that_the_package_does():
    assert _NO_TELEMETRY.items() <= variables().items()


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    assert "/usr/local/nvidia/lib64" in variables()["LD_LIBRARY_PATH"].split(":")


def test_kuberay_is_told_the_version_of_ray_that_the_image_installs():
    version = yaml.safe_load((INFRA / "kubernetes" / "ray.yaml").read_text())["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()
