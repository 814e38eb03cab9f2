"""Sets the environment of the tests, and of every process that they start."""

import gc
import os
from pathlib import Path

_STARTUP = str(Path(__file__).with_name("startup"))

gc.set_threshold(100_000)
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "GLOO_SOCKET_IFNAME": "lo",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",  # How often each Ray node measures itself for the dashboard.
    "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])),
}
