import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save

from sidespin.data.versions import DataVersion, newest_version
from sidespin.runs.records import MetricHistory
from sidespin.storage import open_store
from sidespin.storage.blobs import BLOBS, DamagedBlob, fetch_files, hash_files, store_files
from sidespin.storage.feature_cache import DamagedFeatures, feature_path, read_features, write_features
from sidespin_models.errors import InfrastructureError
from tests.servers import BUCKET, s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return open_store(str(tmp_path / "store"))
    request.getfixturevalue("s3").apply(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return open_store(f"s3://{BUCKET}/{uuid.uuid4().hex}")


def test_what_is_written_is_read_listed_and_deleted(store):
    store.write("a/Śląsk 1/b", b"one")
    store.write("ab/c", b"other")
    assert store.read("a/Śląsk 1/b") == b"one"
    assert [(entry.key, entry.size) for entry in store.entries("a/")] == [("a/Śląsk 1/b", 3)]
    store.delete("a/Śląsk 1/b")
    assert store.read("a/Śląsk 1/b") is None
    assert not store.exists("a/Śląsk 1/b")


def test_exactly_one_of_racing_writers_creates_a_key(store):
    keys, writers = 8, 32
    together = threading.Barrier(writers)

    def content(number):
        return bytes([number]) * 2**20  # Long enough for the uploads to overlap.

    def create(number):
        together.wait()
        return store.create(f"head/{number % keys}", content(number))

    with ThreadPoolExecutor(writers) as pool:
        winners = [number for number, won in enumerate(pool.map(create, range(writers))) if won]
    assert sorted(number % keys for number in winners) == list(range(keys))
    assert all(store.read(f"head/{number % keys}") == content(number) for number in winners)


def test_a_listing_goes_past_its_first_page(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: store.write(f"many/{number}", b""), range(1010)))
    assert len(list(store.entries("many/"))) == 1010


def test_a_folder_with_a_file_of_several_parts_comes_back_whole(store, tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "deep" / "big").write_bytes(np.random.default_rng(0).bytes(17 * 2**20))
    tree = store_files(store, tmp_path / "in")
    assert hash_files(fetch_files(store, tree, tmp_path / "out")) == tree

    store.write(BLOBS + tree["deep/big"], b"something else")
    with pytest.raises(DamagedBlob, match="deep/big"):
        fetch_files(store, tree, tmp_path / "again")


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"?", lambda data: b""])
def test_damaged_features_are_noticed_and_dropped(store, damage):
    write_features(store, "abc", {"video": np.arange(40, dtype=np.float32)})
    assert read_features(store, "abc")["video"][-1] == 39
    store.write(feature_path("abc"), damage(store.read(feature_path("abc"))))
    store.evict(feature_path("abc"))
    with pytest.raises(DamagedFeatures):
        read_features(store, "abc")
    assert not store.exists(feature_path("abc"))


def test_a_damaged_record_is_dropped_only_if_it_can_be_made_again(store):
    store.write(MetricHistory.key("x"), b'{"epo')
    assert MetricHistory.find(store, "x") is None
    store.write(DataVersion.key("x"), b'{"num')
    with pytest.raises(InfrastructureError, match="damaged"):
        DataVersion.find(store, "x")
    assert store.exists(DataVersion.key("x"))


def test_a_record_of_a_later_release_is_left_alone(store):
    store.write(MetricHistory.key("x"), b'{"format": 2}')
    with pytest.raises(InfrastructureError, match="Upgrade sidespin"):
        MetricHistory.find(store, "x")
    assert store.exists(MetricHistory.key("x"))


def test_features_of_a_later_release_are_refused_and_left_alone(store):
    store.write(feature_path("abc"), save({"video": np.zeros(3)}, metadata={"format": "2"}))
    with pytest.raises(InfrastructureError, match=r"format 2\. Upgrade sidespin"):
        read_features(store, "abc")
    assert store.exists(feature_path("abc"))


@pytest.mark.parametrize("content", [b"{}", b'{"format": null}', b'{"format": 1, "number": 7}'])
def test_json_that_is_not_the_record_is_named(tmp_path, content):
    store = open_store(str(tmp_path))
    store.write(DataVersion.key("00000001"), content)
    with pytest.raises(InfrastructureError, match=r"00000001\.json is (damaged|out of place)"):
        newest_version(store)


def test_a_stray_file_among_numbered_records_is_passed_over(store):
    DataVersion(number=1).save(store, "00000001")
    store.write(DataVersion.key("00000001 (conflicted copy)"), b"")
    assert newest_version(store).number == 1


def test_a_key_is_moved_if_it_is_there(store):
    store.write("a/b", b"one")
    for _ in range(2):
        store.move("a/b", "a/c")
        assert (store.read("a/b"), store.read("a/c")) == (None, b"one")
