import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import av
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.errors import InfrastructureError
from sidespin_models.media import inspection, inspection_child
from sidespin_models.media.info import MediaInfo
from sidespin_models.media.inspection import inspect_files
from tests.models.media.footage import beep, damage, film, noise

GOOD = MediaInfo(seconds=2, frames=50, size=(96, 64), clock=[(0, 0), (50, 2)])


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])


def sound_only(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 48_000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.float32([beep(1, at=0)]), "fltp", "mono")
        samples.sample_rate = 48_000
        container.mux(stream.encode(samples) + stream.encode(None))


BAD = {
    "empty.mp4": (lambda path: path.touch(), "is empty"),
    "text.mp4": (lambda path: path.write_text("video,tes,pcs\n" * 500), "not a video"),
    "sound.mp4": (sound_only, "no moving picture"),
    "index-last.mp4": (lambda path: cut_short(film(path, noise(75))), "cut short"),
    "index-first.mp4": (
        lambda path: cut_short(film(path, noise(75), muxing={"movflags": "faststart"})),
        "truncated",
    ),
    "short.mkv": (lambda path: cut_short(film(path, noise(75))), "truncated"),
    "short.avi": (lambda path: cut_short(film(path, noise(75))), "truncated"),
    "short.flv": (lambda path: cut_short(film(path, noise(75))), "truncated"),
    "garbled.mp4": (lambda path: damage(film(path), range(50)), "export it"),
    "garbled-end.mp4": (lambda path: damage(film(path, 200), range(60, 200)), "cannot be decoded"),
    "endless.mkv": (lambda path: film(path, 2, pts=[0, 25 * 3600 * 25]), "longer than 24 hours"),
    "huge.mp4": (lambda path: film(path, [np.zeros((16, 8208, 3), np.uint8)]), "limit is 8192"),
    "sliver.mp4": (lambda path: film(path, [np.zeros((16, 800, 3), np.uint8)]), "times the other"),
    "empty.npy": (lambda path: path.touch(), "not a complete .npy"),
    "short.npy": (lambda path: np.save(path, np.ones((90, 9))) or cut_short(path), "not a complete .npy"),
    "pickled.npy": (lambda path: np.save(path, np.array([{}])), "not a complete .npy"),
    "words.npy": (lambda path: np.save(path, np.array(["axel"])), "not real numbers"),
    "no-rows.npy": (lambda path: np.save(path, np.ones((0, 9))), "no rows"),
    "nan.npy": (lambda path: np.save(path, [[1, np.nan]]), "NaN or infinite"),
    "half.npy": (lambda path: np.save(path, np.float16([[1, np.inf]])), "NaN or infinite"),
    "vast.npy": (lambda path: np.save(path, [[1e300]]), "NaN or infinite"),
}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return film(tmp_path_factory.mktemp("good") / "good.mp4", sound=beep(2, at=1)), "good.mp4"


@pytest.fixture
def stuck(tmp_path):
    """Opening a pipe that nobody writes to blocks, as a hanging decoder does."""
    os.mkfifo(tmp_path / "stuck")
    return tmp_path / "stuck", "stuck.mp4"


def eventually(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.02)
    raise AssertionError("it never happened")


def child_of(process):
    """The inspecting child, once it is running."""

    def find():
        for child in process.children():
            with suppress(psutil.Error):
                if inspection_child.__name__ in child.cmdline() and child.num_threads() > 1:
                    return child
        return None

    return eventually(find)


def test_each_bad_file_gets_its_cause_and_the_rest_go_on(tmp_path, good):
    for name, (make, _) in BAD.items():
        make(tmp_path / name)
    stored = [((tmp_path / name).rename(tmp_path / f"hash{n}"), name) for n, name in enumerate(BAD)]
    *bad, last = inspect_files([*stored, good])
    for (name, (_, cause)), info in zip(BAD.items(), bad, strict=True):
        assert cause in (info.problem or ""), name
        assert name not in info.problem and "hash" not in info.problem
    assert last == GOOD


def test_longer_sound_does_not_look_like_truncation(tmp_path):
    assert inspection_child.video_info(film(tmp_path / "a.mkv", sound=beep(5, at=1))) == GOOD


@pytest.mark.parametrize("dtype", ["float16", ">f8", "uint8"])
def test_an_array_gives_its_shape(tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.ones((4, 3, 2), dtype, order="F"))
    assert inspect_files([(tmp_path / "a.npy", "A.NPY")]) == [
        MediaInfo(shape=(4, 3, 2), usual_peak=1, highest_peak=1)
    ]


@pytest.fixture(scope="module", params=["a.mp4", "a.mkv", "a.ts", "a.avi", "a.npy"])
def sample(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / request.param
    if path.suffix != ".npy":
        return film(path, 30, sound=beep(1, at=0))
    np.save(path, np.ones((3, 4)))
    return path


@given(seed=st.integers(0, 2**32))
def test_random_damage_gives_info_and_never_an_exception(sample, seed):
    random = np.random.default_rng(seed)
    data = np.fromfile(sample, np.uint8)
    places = random.integers(len(data), size=1 + len(data) // 500)
    data[places] = random.integers(256, size=len(places))
    data.tofile(path := sample.with_stem("damaged"))
    info = inspect_files([(path, "a.npy")])[0] if path.suffix == ".npy" else inspection_child.video_info(path)
    assert info.problem or info.shape or (info.seconds > 0 and info.frames > 0)


def test_a_hang_costs_that_file_only(stuck, good, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE", 2.0)
    hung, after = inspect_files([stuck, good])
    assert "hang" in hung.problem and after == GOOD


def test_a_crash_costs_that_file_only(stuck, good):
    with ThreadPoolExecutor() as pool:
        inspecting = pool.submit(inspect_files, [stuck, good])
        child_of(psutil.Process()).send_signal(signal.SIGSEGV)
        crashed, after = inspecting.result()
    assert "crashes" in crashed.problem and after == GOOD


def test_faults_of_the_machine_are_raised(tmp_path, stuck):
    with pytest.raises(FileNotFoundError):
        inspect_files([(tmp_path / "gone", "a.npy")])
    with pytest.raises(InfrastructureError, match=r"Could not read a\.mp4"):
        inspect_files([(tmp_path, "a.mp4")])
    with ThreadPoolExecutor() as pool:
        inspecting = pool.submit(inspect_files, [stuck])
        child_of(psutil.Process()).kill()
        with pytest.raises(InfrastructureError, match="memory"):
            inspecting.result()


def test_it_works_from_a_daemon_and_dies_with_it(stuck):
    parent = multiprocessing.get_context("spawn").Process(target=inspect_files, args=[[stuck]], daemon=True)
    parent.start()
    try:
        child = child_of(psutil.Process(parent.pid))
    finally:
        parent.kill()
        parent.join()

    def ended():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert eventually(ended)


def test_it_imports_no_torch():
    code = f"import sys, {inspection.__name__}, {inspection_child.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_what_an_earlier_release_stored_about_a_video_is_read():
    stored = '{"problem":null,"seconds":2.0,"frames":50,"width":96,"height":64,"sound":true,"shape":null}'
    assert MediaInfo.model_validate_json(stored) == MediaInfo(seconds=2, frames=50)
