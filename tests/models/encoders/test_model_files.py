import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sidespin.compute.extraction import ExtractionWorker
from sidespin.inference.bundle import Bundle
from sidespin.inference.predictor import Predictor
from sidespin.runs.lineage import with_revisions
from sidespin.runs.records import TrainedModel
from sidespin.storage import open_store
from sidespin.storage.blobs import fetch_files
from sidespin.storage.keys import extraction_key
from sidespin_models.encoders import model_files
from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.recipe import BLAZEPOSE
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from tests.models.strokes.sample_strokes import sample_recipe
from tests.models.threads import at_once
from tests.shortcuts import ON_CPU, trained_here
from tests.workspaces import tiny_workspace

CONTENT = b"a network" * 1000
RECIPE = sample_recipe(features={"landmarks": BLAZEPOSE.name})


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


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


def test_a_read_only_folder_costs_one_download(folder, published, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(model_files.tempfile, "TemporaryDirectory", refuse)
    model_bytes(BLAZEPOSE)
    published.unlink()
    assert model_bytes(BLAZEPOSE) == CONTENT


def test_a_damaged_copy_in_the_store_is_mended_or_stops_the_run(folder, published, store):
    key = f"encoders/{BLAZEPOSE.name}"
    store.write(key, CONTENT[:-1])
    published.unlink()
    with pytest.raises(InfrastructureError, match="HTTP 404"):
        with_revisions(store, RECIPE)
    published.write_bytes(CONTENT)
    with_revisions(store, RECIPE)
    assert store.read(key) == CONTENT


def test_a_run_without_it_says_why_and_sees_the_pictures_of_release_0_1_0(folder, store, caplog):
    without = with_revisions(store, StrokesRecipe(**PROFILES["cpu"])).features
    assert "estimates no keypoints" in caplog.text and str(folder) in caplog.text
    assert (without.landmarks, without.frames, without.detector_size) == (None, 32, 384)
    assert (without.encoder_frames, without.encoder_size) == (16, 154)

    own = with_revisions(store, RECIPE).features
    assert (own.landmarks, own.encoder_frames) == (None, RECIPE.features.encoder_frames)


@pytest.mark.parametrize(("given", "counts"), [([], True), (["pose"], False), (["pose", "side"], True)])
def test_it_is_in_the_key_of_the_clips_that_it_may_see(given, counts):
    recipes = RECIPE, sample_recipe(features={"landmarks": None})
    first, second = (extraction_key(each.for_given(["video", *given])) for each in recipes)
    assert (first != second) == counts


def test_a_half_written_file_stops_the_run_rather_than_weaken_its_model(folder, store):
    folder.mkdir()
    (folder / BLAZEPOSE.name).write_bytes(CONTENT[:100])
    with pytest.raises(InputError, match="Delete it"):
        with_revisions(store, RECIPE)


def test_after_one_download_the_store_serves_runs_and_workers_that_cannot_download(folder, published, store):
    first = with_revisions(store, RECIPE)
    published.unlink()
    shutil.rmtree(folder)
    assert with_revisions(store, RECIPE) == first and first.features.landmarks == BLAZEPOSE

    shutil.rmtree(folder)
    ExtractionWorker().load(store.url(""), "strokes", first, ON_CPU)
    assert model_bytes(BLAZEPOSE) == CONTENT


def test_a_model_brings_it_to_the_machine_that_answers(folder, published, tmp_path, samples):
    only_probes = dict.fromkeys(("super_image", "multi_task", "three_classifiers"))
    settings = {"features": {"landmarks": BLAZEPOSE.name, "encoder_size": 48}, "model": only_probes}
    workspace = tiny_workspace(tmp_path / "workspace", strokes=settings)
    workspace.add("strokes", *sorted((samples / "strokes").iterdir())[:3])
    run = trained_here(workspace, "strokes")
    files = TrainedModel.load(run.store, run.training_key).bundle
    bundle = Bundle.open(fetch_files(run.store, files, tmp_path / "bundle"))
    published.unlink()
    shutil.rmtree(folder)
    Predictor(bundle, "cpu").load()
    assert model_bytes(BLAZEPOSE) == CONTENT
