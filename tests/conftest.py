import json
import os
import shutil
import tempfile
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME
from hypothesis import settings

from sidespin.forking.client import ADDRESS
from sidespin_models.gpu.checks import start_checks
from sidespin_models.recipe import BLAZEPOSE
from tests.forked import shared_fork_server
from tests.workspaces import dvc_pull

ROOT = Path(__file__).parent.parent

# No test, and no process that one starts, downloads a model file. `make test` puts BlazePose here.
os.environ["SIDESPIN_MODELS_URL"] = "off"
os.environ.setdefault("SIDESPIN_MODELS", str(ROOT / ".tools" / "models"))

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

_SLOWEST_FIRST = (
    "test_demo.py",
    "test_production.py",
    "test_interruptions.py",
    "test_jobs.py",
    "test_autoscaler.py",
    "test_local_runs.py",
    "test_up.py",
    "test_server.py",
)


def pytest_configure(config):
    """Only the hub's weights come from the user's cache. The run's processes share a temporary one."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="sidespin-tests-", ignore_cleanup_errors=True)
        os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=cache.name)
        config.add_cleanup(cache.cleanup)


def pytest_collection_modifyitems(items):
    """Each process takes one file at a time, so a long one that came last would leave the others idle."""
    ranks = {name: rank for rank, name in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope="session")
def realdata():
    folder = ROOT.parent / "shared" / "realdata"
    if not folder.is_dir():
        pytest.skip("the real inputs are not at ../shared/realdata")
    return folder


@pytest.fixture(scope="session")
def blazepose():
    """The pose model, as a setting names it."""
    if not Path(os.environ["SIDESPIN_MODELS"], BLAZEPOSE.name).is_file():
        pytest.skip("the pose model is not in SIDESPIN_MODELS, where `make test` puts it")
    return BLAZEPOSE


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The sample competitions as `<sport>/<competition>/`, fetched as in a fresh clone."""
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / ".dvc", clone / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp"))
    shutil.copy(ROOT / "data.dvc", clone)
    (clone / "samples").symlink_to(ROOT / "samples")
    dvc_pull(clone)
    return clone / "data"


@pytest.fixture(scope="session")
def _fork_server():
    with shared_fork_server("kfp.dsl.executor_main") as address:
        yield address


@pytest.fixture(scope="module")
def forks(_fork_server):
    """The module's Ray workers, smoke tests and Kubeflow tasks are forked from one shared server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ADDRESS, _fork_server)
        yield


@pytest.fixture(autouse=True)
def fresh_fast_paths():
    yield
    start_checks("on")


@pytest.fixture
def cuda():
    """This machine's GPU, or else a simulated one."""
    import torch

    from tests.simulated_gpu import simulated_gpu

    start_checks("on")
    threads = torch.get_num_threads()
    with nullcontext(torch.device("cuda")) if torch.cuda.is_available() else simulated_gpu() as device:
        yield device
    torch.set_num_threads(threads)  # A GPU worker takes more.


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    return request.getfixturevalue("cuda") if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(params=["cpu", "cuda"])
def real_device(request):
    """For long trainings, which the simulation would make many times longer."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a real GPU")
    return torch.device(request.param)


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
        monkeypatch.setenv("SIDESPIN_WEBHOOK", f"http://127.0.0.1:{server.server_port}/a-secret-hook")
        yield texts
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, driven by Playwright."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()
