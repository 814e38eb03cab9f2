import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

from tests.workspaces import dvc_pull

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


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The sample competitions as `<sport>/<competition>/`, fetched as in a fresh clone."""
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / ".dvc", clone / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp"))
    shutil.copy(ROOT / "data.dvc", clone)
    (clone / "samples").symlink_to(ROOT / "samples")
    dvc_pull(clone)
    return clone / "data"


@pytest.fixture
def webhook(monkeypatch):
    """The texts of the notices that reach a webhook on loopback."""
    texts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SIDESPIN_WEBHOOK", f"http://127.0.0.1:{server.server_port}/hook")
        yield texts
        server.shutdown()
