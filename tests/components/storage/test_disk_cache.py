import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidespin.storage.disk_cache import LIMIT, DiskCache, disk_cache
from sidespin_models.errors import InfrastructureError, InputError

STORE = "0" * 32
SIZE = 100

HOLDS_TWO_FILES = f"""
import pathlib, sys
from sidespin.storage.disk_cache import DiskCache
cache = DiskCache(pathlib.Path(sys.argv[1]), 0)
fill = lambda path: path.write_bytes(bytes({SIZE}))
with cache.temporary(fill) as video:
    print(cache.get("{STORE}/theirs", fill), video, sep="\\n", flush=True)
    sys.stdin.read()
"""


def content(name):
    return name.encode().ljust(SIZE)


def get(cache, name):
    def download(path):
        path.write_bytes(content(name))

    return cache.get(f"{STORE}/{name}", download)


def use(cache, *names):
    with cache.holding():
        for name in names:
            get(cache, name)


def kept(root):
    return {path.name for path in (root / STORE).iterdir()}


def size_on_disk(root):
    return sum(
        {path.stat().st_ino: path.stat().st_size for path in root.rglob("*") if path.is_file()}.values()
    )


def test_the_least_recently_used_copy_goes_first(tmp_path):
    cache = DiskCache(tmp_path, 3 * SIZE)
    for name in "abcad":
        use(cache, name)
    assert kept(tmp_path) == set("cad")
    assert cache.get(f"{STORE}/c", pytest.fail).read_bytes() == content("c")


def test_a_step_may_need_more_than_the_limit(tmp_path):
    cache = DiskCache(tmp_path, 2 * SIZE)
    use(cache, "old")
    with cache.holding():
        paths = {name: get(cache, name) for name in "abcd"}
        use(cache, "beside")  # A step in another thread ends.
        assert "old" not in kept(tmp_path)
        assert all(path.read_bytes() == content(name) for name, path in paths.items())
    assert size_on_disk(tmp_path) == 2 * SIZE


def test_a_video_in_use_counts_and_is_not_kept(tmp_path):
    cache = DiskCache(tmp_path, 3 * SIZE)
    use(cache, "a", "b")
    with cache.temporary(lambda path: path.write_bytes(bytes(2 * SIZE))) as video:
        assert kept(tmp_path) == {"b"}
    assert not video.exists()


def test_copies_of_every_store_count_and_nothing_else_is_touched(tmp_path):
    for name in (f"{'a' * 32}/features/ab/left-by-0.1.0", "compiled/kernel"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(bytes(SIZE))
    use(DiskCache(tmp_path, 0), "a")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size] == ["kernel"]


def test_another_process_keeps_its_files_until_it_is_killed(tmp_path):
    cache, pipes = DiskCache(tmp_path, 0), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS_TWO_FILES, tmp_path], text=True, **pipes) as other:
        paths = [tmp_path / other.stdout.readline().strip() for _ in range(2)]
        use(cache, "mine")
        cache.drop(f"{STORE}/theirs")
        assert [path.stat().st_size for path in paths] == [SIZE, SIZE]
        other.kill()
    use(cache, "mine")
    assert size_on_disk(tmp_path) == 0


def test_a_process_that_outlives_the_deleted_folder_keeps_its_next_files(tmp_path):
    cache = DiskCache(root := tmp_path / "cache", SIZE)
    use(cache, "a")
    shutil.rmtree(root)
    with cache.holding():
        path = get(cache, "b")
        use(DiskCache(root, SIZE), "c")
        assert path.read_bytes() == content("b")


def test_users_that_compete_for_a_small_cache_always_read_the_right_content(tmp_path):
    def work(seed):
        cache, rng = DiskCache(tmp_path, 3 * SIZE), random.Random(seed)  # Each locks as a process would.
        for _ in range(15):
            with cache.holding():
                paths = {name: get(cache, name) for name in rng.sample("abcdefgh", 4)}
                assert all(path.read_bytes() == content(name) for name, path in paths.items())
        cache.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    DiskCache(tmp_path, 3 * SIZE).trim()
    assert size_on_disk(tmp_path) <= 3 * SIZE
    assert not list((tmp_path / "in-use").iterdir())


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InfrastructureError, match="XDG_CACHE_HOME"):
        get(DiskCache(tmp_path / "file", SIZE), "a")


@pytest.mark.parametrize("text", ["20 GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv(LIMIT, text)
    with pytest.raises(InputError, match="number of gigabytes"):
        disk_cache()
