import csv
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from benchmarks.speed.strokes_weights import random_rt_detr, random_vitpose
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.gpu.checks import recorded, summarise, without_fast_paths
from sidespin_models.interface import Extracted, ExtractionFailure
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from sidespin_models.players.detection import PersonDetector
from sidespin_models.recipe import BLAZEPOSE, Pretrained
from sidespin_models.strokes import family, synthetic
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import mirrored
from sidespin_models.strokes.features.clips import read_clips
from sidespin_models.strokes.features.detection import holds
from sidespin_models.strokes.features.extraction import RegionEncoder, StrokeExtractor, _in_parts
from sidespin_models.strokes.features.skeleton import PoseEstimator, peaks
from tests.models.strokes.sample_strokes import CPU, recording, sample_recipe
from tests.models.threads import at_once, torch_threads

SETTINGS = sample_recipe().features


@pytest.fixture
def video(rendered_strokes, tmp_path):
    for path in (rendered_strokes / "1").glob("*-01-01.*"):
        shutil.copy(path, tmp_path)
    return tmp_path / "synthetic-01-01.mp4"


def frames_of(video):
    reader = Video(video, video.name)
    return np.stack(list(reader.frames(range(reader.frame_count))))


def pose_of(video):
    return np.load(video.with_suffix(".pose.npy"))


def written(path, frames, pose, rate=20, crf=10):
    write_video(path, np.ascontiguousarray(frames), rate, crf=crf)
    np.save(path.with_suffix(".pose.npy"), pose)
    return path


def features_of(extractor, *arguments, **cuts):
    [result] = extractor.extract([recording(*arguments, **cuts)])
    assert isinstance(result, Extracted), result
    return result.features


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def test_rendering_is_repeatable_and_small(rendered_strokes, tmp_path):
    synthetic.render(tmp_path, 2)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {path.name: path.read_bytes() for path in (rendered_strokes / "2").iterdir()}
    assert sum(map(len, files.values())) < 1e6 / 7


def test_a_pose_file_spares_the_detector(video):
    recipe = sample_recipe(features={"detector": {"name": "/nowhere"}, "pose": {"name": "/nowhere"}})
    features = features_of(family.extractor(recipe, CPU), video)
    assert features["body"].shape == (16, 32, 32, 3)
    assert features["hands"].shape == (16, 8, 16, 3)
    assert features["arms"].shape == (4, 2, 3, 384)


def test_footage_at_four_times_the_rate_gives_the_same_features(video, stroke_extractor):
    frames, pose = frames_of(video), pose_of(video)
    slow = features_of(stroke_extractor, written(video.with_name("30.mp4"), frames, pose, 30))
    fast = written(video.with_name("120.mp4"), frames.repeat(4, axis=0), pose.repeat(4, axis=0), 120)
    fast = features_of(stroke_extractor, fast)
    assert fast["seconds"] == pytest.approx(slow["seconds"])
    assert distance(fast["pose"], slow["pose"]) < 0.003
    assert distance(fast["scene"], slow["scene"]) < 1


def test_mirrored_features_are_those_of_the_mirrored_video(video, stroke_extractor):
    frames, pose = frames_of(video), pose_of(video).astype(float)
    filmed = features_of(stroke_extractor, written(video.with_name("a.mp4"), frames, pose))
    pose = (pose * (-1, 1, 1) + (1, 0, 0))[:, skeleton.OTHER_SIDE]
    flipped = features_of(stroke_extractor, written(video.with_name("b.mp4"), frames[:, :, ::-1], pose))
    for name in ("body", "hands", "appearance", "arms"):
        ours = mirrored(name, torch.from_numpy(filmed[name])[None])[0].numpy()
        assert distance(ours, flipped[name]) < distance(filmed[name], flipped[name]) / 2, name


def test_a_long_video_is_decoded_once_and_finished_clips_are_let_go(video, monkeypatch):
    frames, pose = frames_of(video), pose_of(video)
    match = written(video.with_name("match.mp4"), np.tile(frames, (5, 1, 1, 1)), np.tile(pose, (5, 1, 1)))
    count, passes, decode = len(frames), [], Video.frames
    monkeypatch.setattr(Video, "frames", lambda *arguments: passes.append(1) or decode(*arguments))
    spans = {"late": (4 * count, 5 * count), "early": (0, count), "across": (5, count + 5), "one": (60, 61)}
    cuts = {key: {"begin": begin, "end": end} for key, (begin, end) in spans.items()}

    first_frames, kept = {}, {}
    for clip in read_clips(recording(match, **cuts), SETTINGS):
        assert spans[clip.key][0] <= clip.numbers[0] <= clip.numbers[-1] < spans[clip.key][1]
        assert distance(clip.frames, frames[clip.numbers % count]) < 2
        first_frames[clip.key] = weakref.ref(clip.frames[0])
        kept[clip.key] = first_frames["early"]() is not None
    assert passes == [1]
    assert kept.keys() == cuts.keys() and not kept["late"]


def test_bad_input_costs_only_its_own_clips(video, stroke_extractor):
    frames, pose = frames_of(video), pose_of(video)
    video.with_name("broken.mp4").write_bytes(b"not a video")
    recordings = [
        recording(video, good={}, beyond={"begin": 5, "end": 500}),
        recording(video.with_name("broken.mp4"), pose=False),
        recording(written(video.with_name("short.mp4"), frames, pose[:5])),
        recording(written(video.with_name("pixels.mp4"), frames, pose * [1000, 1000, 1])),
    ]
    results = {result.key: result for result in stroke_extractor.extract(recordings)}
    assert isinstance(results.pop("good"), Extracted)
    assert all(isinstance(result, ExtractionFailure) for result in results.values())
    assert "end is frame 500" in results["beyond"].reason
    assert "broken.mp4" in results["broken"].reason
    assert "short.mp4: the pose file has shape [5, 17, 3]" in results["short"].reason
    assert "fractions" in results["pixels"].reason


def test_with_nobody_in_view_the_whole_picture_is_used(video, stroke_extractor):
    empty = written(
        video.with_name("empty.mp4"), np.full((8, 96, 128, 3), 90, np.uint8), np.zeros((8, 17, 3))
    )
    [result] = stroke_extractor.extract([recording(empty)])
    features = result.features
    assert result.warning.startswith("No player was found")
    assert features["nobody_found"].item() and "pose" not in features
    assert abs(int(features["body"][0, 16, 0, 0]) - 90) < 4


def test_the_real_detector_picks_the_labelled_side(realdata, stroke_extractor):
    for event in ("event-01", "event-02", "event-05"):
        folder = realdata / "table-tennis" / event
        rows = {row["side"]: row for row in csv.DictReader((folder / "labels.csv").read_text().splitlines())}
        assert rows.keys() == {"left", "right"}
        for side, row in rows.items():
            [clip] = read_clips(recording(folder / row["video"], cut={"side": side}), SETTINGS)
            labelled, clip.pose = clip.pose * clip.frames[0].shape[1::-1], None
            boxes, _ = stroke_extractor.locate(clip)
            assert holds(boxes, labelled), row


def test_blazepose_gives_the_labelled_players_keypoints_after_one_look(realdata, blazepose, monkeypatch):
    settings, looks, detect = (
        SETTINGS.model_copy(update={"landmarks": blazepose}),
        [],
        PersonDetector.__call__,
    )
    monkeypatch.setattr(
        PersonDetector,
        "__call__",
        lambda self, frames, *zoom: looks.append(len(frames)) or detect(self, frames, *zoom),
    )
    extractor, video = StrokeExtractor(settings, CPU), realdata / "table-tennis" / "event-01" / "0101.mp4"
    from_file = features_of(extractor, video, cut={"side": "left"})
    left, right = (
        features_of(extractor, video, pose=False, cut={"side": side}) for side in ("left", "right")
    )
    assert looks == [1, 1] and left.keys() == from_file.keys()
    assert distance(left["pose"], from_file["pose"]) < 0.01
    assert right["pose"][..., 0].min() > 1
    beside_the_opponents_file = features_of(extractor, video, cut={"side": "right"})
    assert distance(beside_the_opponents_file["pose"], right["pose"]) < 0.01


def test_blazepose_answers_alike_in_threads_on_the_gpu_and_in_a_portrait_video(
    realdata, blazepose, tmp_path, cuda
):
    wide = realdata / "table-tennis" / "event-01" / "0101.mp4"
    expected = skeleton.resample(pose_of(wide), *(np.linspace(0, 1, n) for n in (len(pose_of(wide)), 16)))
    portrait = tmp_path / "portrait.mp4"
    write_video(portrait, np.ascontiguousarray(frames_of(wide)[:, :, :280]), 30, crf=10)
    extractor = StrokeExtractor(SETTINGS.model_copy(update={"landmarks": blazepose}), cuda)
    first, second = at_once(lambda video: features_of(extractor, video, pose=False)["pose"], [portrait] * 2)
    assert np.array_equal(first, second)
    assert distance(first, expected * (16 / 9, 1)) < 0.015


def test_a_model_that_needs_the_missing_pose_model_says_so_and_gives_nothing(video, monkeypatch, tmp_path):
    monkeypatch.setenv("SIDESPIN_MODELS", str(tmp_path))
    extractor = StrokeExtractor(SETTINGS.model_copy(update={"landmarks": BLAZEPOSE}), CPU)
    assert "pose" in features_of(extractor, video)
    with pytest.raises(InfrastructureError, match=r"pose_landmark_full\.tflite is not in"):
        features_of(extractor, video, pose=False)


def test_decoded_frames_and_keypoints_give_the_features_of_their_file(video, stroke_extractor):
    frames, expected = frames_of(video), features_of(stroke_extractor, video)
    found = stroke_extractor.from_frames(
        "a", list(frames), 60 + np.arange(len(frames)) / 20, pose_of(video), "far"
    )
    assert found.observed.side == "far" and found.features.keys() == expected.keys()
    for name, values in expected.items():
        assert distance(found.features[name], values) <= 0.01 * distance(values, 0), name


def test_the_opponents_pose_file_is_not_used(realdata, stroke_extractor):
    left_player = realdata / "table-tennis" / "event-01" / "0101.mp4"
    [clip] = read_clips(recording(left_player, cut={"side": "right"}), SETTINGS)
    boxes, pose = stroke_extractor.locate(clip)
    assert pose is None and boxes[:, 0].min() > clip.frames[0].shape[1] / 2


def test_a_recoded_and_trimmed_clip_is_a_duplicate_and_the_next_stroke_is_not(
    realdata, stroke_extractor, tmp_path
):
    video, following = (realdata / "table-tennis" / "event-01" / f"010{n}.mp4" for n in (1, 2))
    copy = written(tmp_path / "copy.mp4", frames_of(video)[2:-1, ::2, ::2], pose_of(video)[2:-1], 30, crf=30)
    paths = [tmp_path / str(number) for number in range(3)]
    for path, source in zip(paths, (video, following, copy), strict=True):
        save_file(features_of(stroke_extractor, source), path)
    assert family.near_duplicates(paths[:1], paths[1:]) == [(0, 1)]


def test_rt_detr_and_vitpose_give_keypoints_without_a_pose_file(video, tmp_path, device):
    detector, pose = random_rt_detr(tmp_path / "a", small=True), random_vitpose(tmp_path / "b", small=True)
    sizes = {"detector_size": 64, "frames": 8, "encoder_frames": 2}
    settings = SETTINGS.model_copy(update={"detector": detector, "pose": pose} | sizes)
    features = features_of(StrokeExtractor(settings, device), video, pose=False)
    assert {"pose", "hands", "arms"} <= features.keys()
    assert all(np.isfinite(array).all() and array.flags.c_contiguous for array in features.values())
    with pytest.raises(InputError, match="Name a DETR or an RT-DETR"):
        PersonDetector(pose, 128, CPU)


def test_concurrent_extractions_equal_sequential_ones_also_while_the_detector_loads(
    rendered_strokes, tmp_path
):
    detector, pose = random_rt_detr(tmp_path / "a", small=True), random_vitpose(tmp_path / "b", small=True)
    sizes = {"detector_size": 64, "frames": 8, "encoder_frames": 2}
    settings = SETTINGS.model_copy(update={"detector": detector, "pose": pose} | sizes)
    extractor, videos = StrokeExtractor(settings, CPU), sorted((rendered_strokes / "1").glob("*.mp4"))[:4]

    def features_from(video):
        return features_of(extractor, video, pose=video == videos[0])

    np.testing.assert_equal(at_once(features_from, videos), [features_from(video) for video in videos])


def test_cores_that_take_a_clip_each_give_what_one_core_gives(video, tmp_path):
    detector = random_rt_detr(tmp_path / "a", small=True)
    extractor = StrokeExtractor(SETTINGS.model_copy(update={"detector": detector, "detector_size": 64}), CPU)
    cuts = {"early": {"end": 12}, "late": {"begin": 6}, "too late": {"begin": 900}}
    recordings = [recording(video, pose=False, **cuts), recording(video)]

    def results(threads):
        with torch_threads(threads):
            found = extractor.extract(recordings)
            return {each.key: each.features if isinstance(each, Extracted) else each for each in found}

    side_by_side = results(3)
    assert len(side_by_side) == 4 and isinstance(side_by_side["too late"], ExtractionFailure)
    np.testing.assert_equal(side_by_side, results(1))


def test_a_match_is_read_in_consecutive_parts_that_hold_every_cut_once(video):
    begins = np.random.default_rng(0).permutation(30).tolist()
    match = recording(video, **{str(begin): {"begin": begin, "end": begin + 2} for begin in begins})
    parts = list(_in_parts(match, most=4))
    assert [len(part.cuts) for part in parts] == [8, 8, 8, 6]
    assert [cut.begin for part in parts for cut in part.cuts.values()] == sorted(begins)
    assert list(_in_parts(match, most=1)) == [match]


def test_a_detector_or_estimator_that_gives_nan_is_an_error_not_an_empty_court(video, tmp_path):
    detector, pose = random_rt_detr(tmp_path / "a", small=True), random_vitpose(tmp_path / "b", small=True)
    for weights in (detector, pose):
        tensors = load_file(path := Path(weights.name, "model.safetensors"))
        save_file(
            {
                name: np.full_like(array, np.nan) if "bias" in name else array
                for name, array in tensors.items()
            },
            path,
        )
    frames = frames_of(video)[:1]
    with pytest.raises(InputError, match="gave NaN"):
        PersonDetector(detector, 64, CPU)(frames)
    with pytest.raises(InputError, match="gave NaN"):
        PoseEstimator(pose, CPU)(frames, np.array([[10.0, 10, 60, 90]]))


def test_the_published_dinov2_base_passes_its_check_in_fp16(video, cuda):
    weights, crop = (
        Pretrained(name="facebook/dinov2-base"),
        torch.from_numpy(frames_of(video)[:1, 20:76, 36:92]),
    )
    with without_fast_paths():
        expected = RegionEncoder(weights, 56, CPU)(crop, None)["appearance"]
    found = RegionEncoder(weights, 56, cuda)(crop.to(cuda), None)["appearance"].cpu()
    assert summarise(recorded()) == ["player encoder: fp16"]
    assert found.shape == (1, 2, 2, 768) and (found - expected).norm() < 0.02 * expected.norm()


def test_rt_detr_finds_what_transformers_own_processing_does(video, tmp_path, monkeypatch):
    monkeypatch.setattr("sidespin_models.encoders.precision.fast_dtype", lambda device: torch.float32)
    frame, weights = frames_of(video)[:1], random_rt_detr(tmp_path / "detector", small=True)
    [ours] = PersonDetector(weights, 128, CPU)(frame)

    processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 128})
    model = transformers.RTDetrForObjectDetection.from_pretrained(weights.name)
    output = model(**processor(list(frame), return_tensors="pt"))
    [theirs] = processor.post_process_object_detection(output, target_sizes=[(96, 128)])
    boxes = theirs["boxes"].detach().numpy().clip(0, (128, 96, 128, 96))
    assert len(ours) and np.abs(ours[:, None, :4] - boxes).max(axis=2).min(axis=1).max() < 0.5


def test_keypoints_are_where_transformers_own_processing_puts_them(video, tmp_path, monkeypatch):
    """The network is replaced by known heatmaps, as random weights give no peaks to compare."""
    random = torch.Generator().manual_seed(0)
    x, y = (3 + torch.rand(1, 17, 1, 1, generator=random) * (cells - 7) for cells in (48, 64))
    heatmaps = torch.exp(-((torch.arange(48) - x) ** 2 + (torch.arange(64)[:, None] - y) ** 2) / 8)
    torch.testing.assert_close(peaks(heatmaps)[..., 0] * 47, x[..., 0, 0], atol=0.02, rtol=0)

    output = transformers.models.vitpose.modeling_vitpose.VitPoseEstimatorOutput(heatmaps=heatmaps)
    seen = []
    monkeypatch.setattr(
        transformers.VitPoseForPoseEstimation,
        "forward",
        lambda _, pixels, **__: seen.append(pixels) or output,
    )
    estimator = PoseEstimator(random_vitpose(tmp_path / "pose", small=True), CPU)
    frame = frames_of(video)[:1].repeat(4, axis=1).repeat(4, axis=2)
    ours = estimator(frame, np.array([[150.0, 60, 330, 340]]))

    processor, boxes = transformers.VitPoseImageProcessor(), [[[150.0, 60, 180, 280]]]
    [[theirs]] = processor.post_process_pose_estimation(output, boxes)
    np.testing.assert_allclose(ours[0, :, :2], theirs["keypoints"], atol=1)
    assert distance(seen[0].float(), processor(list(frame), boxes, return_tensors="pt").pixel_values) < 0.05
