import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.rallies_data import idle_tables
from sidespin_models.errors import InputError
from sidespin_models.interface import Extracted, ExtractionFailure, StreamingModel
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from sidespin_models.players.settings import Tracking
from sidespin_models.players.tracking import Players
from sidespin_models.rallies import ensemble, family
from sidespin_models.rallies.features import extraction
from sidespin_models.rallies.networks import peaks
from sidespin_models.rallies.sample import RallyCut
from sidespin_models.training.dataset import load_features
from tests.models.rallies.sample_rallies import CPU, extract, fit, sample_recipe, score


@pytest.fixture(scope="module")
def rally(rendered_rallies):
    """The video of the first example that the model has not seen."""
    path = min((rendered_rallies / "3").glob("*.mp4"))
    return Video(path, path.name)


@pytest.fixture(scope="module")
def match(rally, tmp_path_factory):
    """That rally three times, with pauses."""
    frames = list(rally.frames(np.arange(rally.frame_count + 75).clip(max=rally.frame_count - 1)))
    write_video(path := tmp_path_factory.mktemp("match") / "match.mp4", frames * 3)
    return Video(path, path.name)


def stream(model, video, namer=None, on_progress=lambda seconds: None, **cut):
    return model.stream(family.extractor(sample_recipe(), CPU), video, RallyCut(**cut), namer, on_progress)


@pytest.mark.parametrize("volume", [1, 0])
def test_strokes_of_other_matches_are_found_with_sound_and_without(rally_model, rally_examples, volume):
    videos = [load_features(example.features) for example in rally_examples[8:]]
    answers = rally_model.predict((video | {"sound": volume * video["sound"]}, None) for video in videos)
    assert min(score(answers, [example.targets.strokes for example in rally_examples[8:]])) > 0.9


@pytest.mark.parametrize(("rate", "height"), [(60, 72), (20, 72), (25, 108)])
def test_another_frame_rate_or_size_gives_the_same_strokes(
    rally_model, rally_examples, rally, tmp_path, rate, height
):
    times = np.arange(0, rally.seconds, 1 / rate) + 0.02
    write_video(tmp_path / "other.mp4", rally.frames_at(times, height), rate, crf=18)
    answers = rally_model.predict([(extract(tmp_path / "other.mp4").features, None)])
    assert score(answers, [rally_examples[8].targets.strokes]) == (1, 1)


def test_a_frozen_or_empty_table_has_no_strokes_though_a_rally_is_heard(rally_model, rally, tmp_path):
    videos = [extract(path).features for _, path in idle_tables(rally.path.parent, tmp_path)]
    assert [answer.strokes for answer in rally_model.predict((video, None) for video in videos)] == [[], []]


def test_streaming_gives_the_stored_features_answer_in_rallies(rally_model, rally_examples, match):
    done = []
    answer = stream(rally_model, match, on_progress=done.append)

    assert isinstance(rally_model, StreamingModel)
    assert answer == rally_model.predict([(extract(match.path).features, None)])[0]
    assert [len(each) for each in answer.rallies] == [len(rally_examples[8].targets.strokes)] * 3
    assert done == sorted(done)
    assert done[-1] == pytest.approx(match.seconds)


def test_a_doubtful_stroke_counts_beside_a_sure_one_and_while_the_players_take_turns(
    rally_model, monkeypatch
):
    exchange = {20: 0.4, 35: 0.9, 55: 0.4, 75: 0.3, 95: 0.4, 115: 0.4}
    heights = exchange | {135: 0.4, 155: 0.1, 200: 0.4, 215: 0.4, 270: 0.9}
    features = extraction.blank_features(300)
    for step, height in heights.items():
        features["ball"][:, 0] += height * peaks.bumps(np.arange(300) - step)
    for step in (35, 75, 115, 135, 215):
        features["ball"][step - 5 : step + 5, 1] = 1
    monkeypatch.setattr(rally_model, "_probabilities", lambda features: features["ball"][:, :2].T)
    monkeypatch.setattr(ensemble, "_STORED_STRETCH", 25)

    [answer] = rally_model.predict([(features | {"span": np.array([0, 12])}, None)])

    assert [round(25 * stroke.time) for stroke in answer.strokes] == [*exchange, 270]


def test_the_times_of_a_cut_count_from_the_start_of_the_video(rally_model, match):
    second = stream(rally_model, match).rallies[1]
    start, end = round(second[0].time) - 2, round(second[-1].time) + 2

    answer = stream(rally_model, match, start=start, end=end)

    assert [one.time for one in answer.strokes] == pytest.approx([one.time for one in second], abs=0.02)
    assert answer.seconds == end - start


class PictureNamer:
    """Names a stroke by its middle picture, and cannot name those of the right player."""

    def from_frames(self, key, pictures, times, keypoints, side):
        if side == "right":
            raise InputError("This cannot be named.")
        assert keypoints.shape == (len(pictures), 17, 3)
        return Extracted(key, {"middle": pictures[len(pictures) // 2]})

    def predict(self, samples):
        return [
            SimpleNamespace(label=str(features["middle"].sum()), confidence=0.5) for features, _ in samples
        ]


def test_strokes_are_named_from_their_own_pictures_of_which_few_are_kept(rally_model, match, monkeypatch):
    decode, pictures, held = match.frames, [], []
    sums = [str(picture.sum()) for picture in decode(range(match.frame_count), 72)]

    def frames(*arguments):
        for picture in decode(*arguments, threads=1):  # More threads decode whole pieces ahead.
            pictures.append(weakref.ref(picture))
            yield picture

    monkeypatch.setattr(match, "frames", frames)
    namer = PictureNamer(), PictureNamer()
    answer = stream(
        rally_model, match, namer, lambda _: held.append(sum(one() is not None for one in pictures))
    )

    assert {stroke.side for stroke in answer.strokes} == {"left", "right"}
    for stroke in answer.strokes:
        about = round(stroke.time * 25)
        assert stroke.label in (sums[about - 1 : about + 2] if stroke.side == "left" else [None])
    assert len(pictures) == match.frame_count > 450
    assert max(held) < 200


def test_the_players_are_followed_at_the_tracker_s_rate_and_placed_in_between(rally, monkeypatch):
    asked = []

    def step(picture, time):
        asked.append(time)
        return Players(
            np.full((2, 17, 3), (time, 0.5, 1)), np.tile([0.2, 0.2, 0.4, 0.8], (2, 1)), end_on=True
        )

    tracker = SimpleNamespace(start=lambda: SimpleNamespace(step=step))
    monkeypatch.setattr(extraction, "PlayerTracker", lambda *_: tracker)
    extractor = family.extractor(sample_recipe(features={"tracking": Tracking().model_dump()}), CPU)

    first, _ = extractor.stretches(rally, RallyCut(end=1.2))

    assert asked == pytest.approx(np.arange(15) / 12.5)
    assert first.features["keypoints"][:, 0, 0, 0] == pytest.approx(np.arange(25) / 25 * 16 / 9, abs=2e-3)
    assert first.features["end_on"].all()


def test_an_answer_says_when_keypoints_were_wanted_and_are_lacking(rally_examples, tmp_path):
    video = load_features(rally_examples[0].features)
    fit(rally_examples[:1], tmp_path, model={"training": {"epochs": 1}})

    def warnings(features, **tracking):
        recipe = sample_recipe(features={"tracking": Tracking(**tracking).model_dump()})
        return " ".join(family.load(tmp_path, recipe, CPU).predict([(features, None)])[0].warnings)

    assert "seen only 0% of the time" in warnings(video)
    assert "trained without keypoints" in warnings(video, landmarks=None)
    assert not warnings(video | {"keypoints": video["keypoints"] + 1})


def test_a_video_of_one_frame_is_answered(rally_model, tmp_path):
    write_video(path := tmp_path / "one.mp4", [np.zeros((2, 4, 3), np.uint8)])
    assert stream(rally_model, Video(path, path.name)).strokes == []


def test_bad_input_fails_with_its_name_and_cause(rally, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    unreadable, late = extract(tmp_path / "notes.mp4"), extract(rally.path, start=60)

    assert isinstance(unreadable, ExtractionFailure)
    assert unreadable.reason.startswith("notes.mp4: The file is not a video")
    assert late.reason.startswith(f"{rally.name}: start is at 60 s")


def test_a_rally_that_was_encoded_again_is_a_near_duplicate_and_no_other_is(rally_examples, rally, tmp_path):
    write_video(tmp_path / "again.mp4", rally.frames(range(4, rally.frame_count), 108), crf=24)
    save_file(extract(tmp_path / "again.mp4").features, tmp_path / "again")
    others = [example.features for example in rally_examples]
    assert family.near_duplicates([tmp_path / "again"], others) == [(0, 8)]
