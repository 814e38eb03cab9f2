import os
from pathlib import Path

import pytest
from hypothesis import settings

import sidespin  # noqa: F401  (switches telemetry off)

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "GLOO_SOCKET_IFNAME": "lo",
}

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def realdata():
    folder = ROOT.parent / "shared" / "realdata"
    if not folder.is_dir():
        pytest.skip("the real inputs are not at ../shared/realdata")
    return folder
