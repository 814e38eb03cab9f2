import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sidespin.runs.lineage import with_revisions
from sidespin.storage import open_store
from sidespin.storage.keys import extraction_key
from sidespin_models.encoders import model_files
from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.recipe import BLAZEPOSE
from tests.models.strokes.sample_strokes import sample_recipe
from tests.models.threads import at_once

CONTENT = b"a network" * 1000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setitem(model_files._SHA256, BLAZEPOSE, hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setenv("SIDESPIN_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The file on a server on loopback, which stands in for its publisher."""
    path = tmp_path / "site" / BLAZEPOSE.name
    path.parent.mkdir()
    path.write_bytes(CONTENT)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setitem(
            model_files._ADDRESSES, BLAZEPOSE, f"http://127.0.0.1:{server.server_port}/{path.name}?v=1"
        )
        monkeypatch.setenv("SIDESPIN_MODELS_URL", "")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_workers_download_it_at_once_and_later_ones_find_it(folder, published):
    assert at_once(model_bytes, [BLAZEPOSE] * 4) == [CONTENT] * 4
    published.unlink()
    assert model_bytes(BLAZEPOSE) == CONTENT
    assert [path.name for path in folder.iterdir()] == [BLAZEPOSE.name]


def test_a_mirror_is_asked_in_place_of_the_publisher(folder, published, monkeypatch):
    (published.parent / "mirror").mkdir()
    published.rename(published.parent / "mirror" / published.name)
    monkeypatch.setenv(
        "SIDESPIN_MODELS_URL", model_files._ADDRESSES[BLAZEPOSE].rpartition("/")[0] + "/mirror/"
    )
    assert model_bytes(BLAZEPOSE) == CONTENT


def test_a_download_that_is_wrong_missing_or_forbidden_leaves_nothing(folder, published, monkeypatch):
    published.write_bytes(b"<html>Sign in to the hotel's network</html>")
    with pytest.raises(InfrastructureError, match="the download was another file"):
        model_bytes(BLAZEPOSE)
    published.unlink()
    with pytest.raises(InfrastructureError, match=r"HTTP 404.*set SIDESPIN_MODELS"):
        model_bytes(BLAZEPOSE)
    published.write_bytes(CONTENT)
    monkeypatch.setenv("SIDESPIN_MODELS_URL", "off")
    with pytest.raises(InfrastructureError, match="SIDESPIN_MODELS_URL is off"):
        model_bytes(BLAZEPOSE)
    assert not folder.exists()


def test_a_users_other_file_of_that_name_is_refused_and_left(folder, published):
    folder.mkdir()
    (folder / BLAZEPOSE.name).write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match="damaged, or another model"):
        model_bytes(BLAZEPOSE)
    assert (folder / BLAZEPOSE.name).read_bytes() == CONTENT[:-1]


def test_a_run_without_it_says_why_and_shares_only_the_features_of_videos_with_pose_files(
    folder, tmp_path, caplog
):
    store, recipe = open_store(str(tmp_path / "store")), sample_recipe(features={"landmarks": BLAZEPOSE.name})
    without = with_revisions(store, recipe)
    assert without.features.landmarks is None
    assert "estimates no keypoints" in caplog.text and str(folder) in caplog.text

    folder.mkdir()
    (folder / BLAZEPOSE.name).write_bytes(CONTENT)
    recipes = without, with_revisions(store, recipe)
    assert len({extraction_key(each.for_files(["video"])) for each in recipes}) == 2
    assert len({extraction_key(each.for_files(["video", "pose"])) for each in recipes}) == 1
