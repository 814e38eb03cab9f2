import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import transformers

from sidespin.sports.skating import SKATING
from sidespin_models.interface import ExtractionFailure, Recording
from sidespin_models.media.audio import sound_blocks
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.screening import ScreenedVideo
from sidespin_models.media.video import Video
from sidespin_models.skating.features.extraction import SkatingExtractor
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import CPU_FEATURES, SkatingFeatures
from tests.models.encoders import small
from tests.models.encoders.small import CPU, error
from tests.models.media.footage import beep, damage, film, noise, numbered
from tests.models.threads import at_once

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


def whole(path, name=None, **sidecars):
    return Recording(path, name or path.name, sidecars, {path.name: RoutineCut()})


def results(extractor, *recordings):
    found = list(extractor.extract(recordings))
    assert sorted(result.key for result in found) == sorted(key for r in recordings for key in r.cuts)
    return {
        result.key: result.reason if isinstance(result, ExtractionFailure) else result.features
        for result in found
    }


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return SkatingFeatures(
        video_encoder=small.timesformer(tmp_path_factory.mktemp("timesformer")),
        sound_encoder=small.ast(tmp_path_factory.mktemp("ast")),
        size=32,
    )


@pytest.fixture(scope="module")
def extractor(settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sidespin_models.encoders.precision.fast_dtype", lambda device: torch.float32)
        return SkatingExtractor(settings, CPU)


@pytest.fixture(scope="module")
def broadcast(tmp_path_factory):
    sound = beep(14, at=9) + np.random.default_rng(0).normal(0, 0.02, 14 * 48_000)
    return film(tmp_path_factory.mktemp("broadcast") / "broadcast.mp4", 350, sound=sound)


def test_features_equal_transformers_own_models_and_preprocessing(realdata, settings, extractor):
    path = realdata / "footage" / "table-tennis-rally-720p.mp4"
    features = results(extractor, Recording(path, "a.mp4", {}, {"a": RoutineCut(end=7)}))["a"]
    assert {name: (array.dtype.name, array.shape) for name, array in features.items()} == {
        "runs": ("float16", (22, 32)),
        "clips": ("int32", (2, 15)),
        "starts": ("float32", (2,)),
        "audio": ("float16", (2, 32)),
    }
    pictures = transformers.VideoMAEImageProcessor(
        size={"shortest_edge": 32}, crop_size=32, image_mean=[0.45] * 3, image_std=[0.225] * 3
    )
    with av.open(path) as container:
        frames = zip(range(24), container.decode(video=0), strict=False)
        run = [frame.to_ndarray(format="rgb24") for number, frame in frames if number >= 16]
    sound = np.concatenate(list(sound_blocks(Video(path, "a"), 0, 7)))[32_000:]
    with torch.no_grad():
        seen = transformers.AutoModel.from_pretrained(settings.video_encoder.name)(
            **pictures(run, return_tensors="pt")
        )
        heard = transformers.AutoModel.from_pretrained(settings.sound_encoder.name)(
            **transformers.ASTFeatureExtractor()(sound, sampling_rate=16_000, return_tensors="pt")
        )
    assert error(features["runs"][2], seen.last_hidden_state[0, 0]) < 0.02
    assert error(features["audio"][1], heard.pooler_output[0]) < 1e-3


def test_cuts_of_a_broadcast_are_the_matching_parts_of_the_whole(extractor, broadcast):
    cuts = {
        "all": RoutineCut(),
        "second": RoutineCut(start=8, end=13),
        "first": RoutineCut(end=5),
        "rest": RoutineCut(start=8, end=14.6),
    }
    found = results(extractor, Recording(broadcast, "Worlds.MP4", {}, cuts))
    assert found["all"]["starts"].tolist() == [0, 2, 4, 6, 8, 9]
    assert found["rest"]["starts"].tolist() == [0, 1]
    for key, run, clip in (("first", 0, 0), ("second", 25, 4)):
        assert error(found[key]["runs"], found["all"]["runs"][run : run + 15]) < 1e-3
        assert error(found[key]["audio"][0], found["all"]["audio"][clip]) < 0.02


def test_features_do_not_depend_on_batch_mates(settings, broadcast, tmp_path):
    extractor = SkatingExtractor(settings, CPU)
    mates = [whole(film(tmp_path / f"{frames}.mp4", frames, sound=beep(1, at=0))) for frames in (9, 140)]
    alone = results(extractor, whole(broadcast))[broadcast.name]
    together = results(extractor, mates[0], whole(broadcast), mates[1])[broadcast.name]
    assert all(error(together[name], alone[name]) < 5e-3 for name in alone)


def test_concurrent_extractions_equal_sequential_ones(extractor, broadcast):
    def features_from(start):
        return results(extractor, Recording(broadcast, "a.mp4", {}, {"a": RoutineCut(start=start)}))["a"]

    starts = [0, 2, 5, 7]
    expected = [features_from(start) for start in starts]
    for _ in range(3):
        np.testing.assert_equal(at_once(features_from, starts), expected)


@pytest.mark.parametrize("sound", [None, np.zeros(48_000)])
def test_a_silent_routine_shorter_than_a_clip(extractor, tmp_path, sound):
    features = results(extractor, whole(film(tmp_path / "a.mp4", 11, sound=sound)))["a.mp4"]
    assert set(features) == {"runs", "clips", "starts"}
    assert features["clips"].tolist() == [[0] + [1] * 14] and len(features["runs"]) == 2


def test_bad_files_and_cuts_are_unusable_and_the_rest_go_on(extractor, broadcast, tmp_path):
    (tmp_path / "text").write_text("no video")
    found = results(
        extractor,
        Recording(tmp_path / "text", "Notes.mp4", {}, {"one": RoutineCut(), "two": RoutineCut(start=1)}),
        whole(damage(film(tmp_path / "torn.mp4", 300), range(60, 250))),
        Recording(
            broadcast,
            "Worlds.mp4",
            {},
            {"late": RoutineCut(start=20), "long": RoutineCut(end=30), "good": RoutineCut(end=3)},
        ),
    )
    assert found["one"] == found["two"] and found["one"].startswith("Notes.mp4: The file is not a video")
    assert "cannot be decoded" in found["torn.mp4"]
    assert "lasts 14.0 s" in found["late"] and "lasts 14.0 s" in found["long"]
    assert len(found["good"]["runs"]) == 10


def test_a_fault_of_the_machine_is_raised_and_the_extractor_lives_on(extractor, broadcast, tmp_path):
    with pytest.raises(FileNotFoundError):
        results(extractor, whole(broadcast), whole(tmp_path / "gone.mp4"))
    assert len(results(extractor, whole(broadcast))[broadcast.name]["runs"]) == 43


def test_results_come_while_later_recordings_are_still_unread(extractor, broadcast):
    recordings = iter([Recording(broadcast, "a.mp4", {}, {str(n): RoutineCut(end=1)}) for n in range(20)])
    arrivals = extractor.extract(recordings)
    next(arrivals)
    arrivals.close()
    assert len(list(recordings)) >= 17


def test_the_cpu_profile_on_real_footage(realdata):
    paths = [realdata / "footage" / "skating-axel-1080p.mp4", *(realdata / "awkward").iterdir()]
    found = results(SkatingExtractor(SkatingFeatures(**CPU_FEATURES), CPU), *map(whole, paths))
    axel = found["skating-axel-1080p.mp4"]
    assert (axel["runs"].shape, axel["audio"].shape) == ((16, 512), (2, 384))
    for path in paths:
        assert len(found[path.name]["runs"]) * 0.32 == pytest.approx(Video(path, "a").seconds, abs=0.32)


def test_cuda_gives_the_cpus_features(settings, extractor, broadcast, cuda):
    expected = results(extractor, whole(broadcast))[broadcast.name]
    found = results(SkatingExtractor(settings, cuda), whole(broadcast))[broadcast.name]
    assert all(error(found[name], expected[name]) < 0.03 for name in expected)


def saved(path, array):
    with Path(path).open("wb") as file:
        np.save(file, array)
    return path


@pytest.mark.parametrize("shape", [(5, 6), (5, 3, 6)])
def test_precomputed_features_pass_as_given(tmp_path, shape):
    video = np.asfortranarray(np.random.default_rng(0).normal(size=shape).astype(np.float32), ">f8")
    recording = whole(
        saved(tmp_path / "a", video), "A.NPY", audio=saved(tmp_path / "b", np.ones((5, 2), int))
    )
    features = results(SkatingExtractor(None, CPU), recording)["a"]
    assert np.array_equal(features["video"], video) and features["audio"].shape == (5, 2)
    assert all(array.dtype == np.float32 and array.flags.c_contiguous for array in features.values())


def test_precomputed_features_that_do_not_fit(tmp_path, broadcast):
    good = saved(tmp_path / "good", np.ones((5, 2)))
    found = results(
        SkatingExtractor(None, CPU),
        whole(saved(tmp_path / "flat", np.ones(5)), "flat.npy"),
        whole(good, "a.npy", audio=saved(tmp_path / "audio", np.ones((20, 2)))),
        Recording(good, "a.npy", {}, {"timed": RoutineCut(start=3)}),
        whole(broadcast),
    )
    assert "[clips, dim]" in found["flat"] and "cut a video, not features" in found["timed"]
    assert found["good"].startswith("a.npy: the audio features") and "[5, dim], a row a clip" in found["good"]
    assert "trained on precomputed features" in found[broadcast.name]


def test_precomputed_features_need_no_encoder_library():
    code = (
        "import sys, torch; from sidespin_models.skating.features.extraction import SkatingExtractor;"
        "SkatingExtractor(None, torch.device('cpu'));"
        "sys.exit(bool({'timm', 'transformers'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_fast_decoding_takes_other_pictures_only_from_large_video_and_alike_in_predict(tmp_path, settings):
    def pictures(video, fast):
        chosen = settings.model_copy(
            update={"fast_decoding": fast, "frames_per_run": 2, "sound_encoder": None}
        )
        opened = Future()
        opened.set_result(video)
        *runs, _ = SkatingExtractor(None, CPU)._read_video("a", opened, RoutineCut(), chosen)
        return torch.cat([run.item for run in runs])

    options = {"x264-params": "scenecut=0:bframes=3:b-adapt=0:b-pyramid=none:qp=40", "preset": "superfast"}
    frames = [numbered(number) // 2 + noise(1)[0] // 2 for number in range(16)]
    small_video = Video(film(tmp_path / "small.mp4", frames, options=options), "small.mp4")
    assert torch.equal(pictures(small_video, True), pictures(small_video, False))

    path = film(tmp_path / "large.mp4", [one.repeat(12, 0).repeat(8, 1) for one in frames], options=options)
    exact, fast = (pictures(Video(path, path.name), fast) for fast in (False, True))
    assert 0 < (exact.float() - fast).abs().mean() < 2
    with closing(DecoderPool()) as decoders:
        assert torch.equal(pictures(ScreenedVideo(path, path.name, SKATING.footage, decoders), True), fast)
