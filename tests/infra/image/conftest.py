"""`make image-test` builds the image, and then runs these. They need root, and take too long for CI."""

import json
import os
import shutil

import pytest

from tests.infra.image.compose import Compose
from tests.infra.image.containers import HOME, USER, Container, Network
from tests.infra.stack import INFRA, compose_config, new_stack
from tests.servers import ROOT

_DOWNLOAD = """
from pathlib import Path
from sidespin.settings.load import read_settings
from sidespin.sports import SPORTS
from sidespin_models.recipe import Pretrained, sections_in
from sidespin_models.encoders.weights import weights_folder

for sport in SPORTS:
    for weights in sections_in(read_settings(Path("/stack/sidespin.yaml")).of(sport), Pretrained):
        weights_folder(weights)
"""
_UPLOAD = """
from pathlib import Path
from sidespin.storage import open_store

store = open_store("s3://sidespin/store")
for path in Path("/released/store").rglob("*"):
    if path.is_file():
        store.upload(str(path.relative_to("/released/store")), path)
"""


@pytest.fixture(scope="session")
def online():
    """Makes a container on this machine's network, which reaches the model hub as this machine does."""
    passed = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
    variables = {name: os.environ[name] for name in passed if name in os.environ}
    variables["SIDESPIN_MODELS_URL"] = "off"
    return lambda *volumes: Container(variables, list(volumes))


@pytest.fixture(scope="session")
def cache(online, tmp_path_factory):
    """The user's cache with the pretrained weights, which a container in a `Network` could not download."""
    folder = tmp_path_factory.mktemp("cache")
    shutil.copytree(os.environ["SIDESPIN_MODELS"], folder / "sidespin" / "models")
    for path in (folder, *folder.rglob("*")):
        shutil.chown(path, USER)
    with online(
        f"{folder}:{HOME}/.cache", f"{INFRA}/compose/sidespin.yaml:/stack/sidespin.yaml:ro"
    ) as container:
        container.run("python", "-c", _DOWNLOAD)
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """What 0.1.0 wrote: version 1 of both sports is champion."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", folder, filter="data")
    for path in (folder, *folder.rglob("*")):
        shutil.chown(path, USER)
    return folder


@pytest.fixture(scope="module")
def compose(cache, released, tmp_path_factory):
    """The stack with only its bucket up, and the released store in it."""
    folder = tmp_path_factory.mktemp("stack")
    services = json.loads(compose_config(new_stack(folder)).stdout)["services"]
    with Network(folder) as network:
        stack = Compose(services, network, {"cache": cache})
        [setup] = stack.up("s3-setup")
        setup.volumes.append(f"{released}:/released:ro")
        setup.run("python", "-c", _UPLOAD)
        yield stack
