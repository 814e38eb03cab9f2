import runpy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from sidespin_models.interface import Recording
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from sidespin_models.near_duplicates import correlation, find_near_duplicates, movement
from sidespin_models.skating import family
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.skating.synthetic import DEMO_FEATURES, render


def stored(folder, sequences):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.safetensors" for number in range(len(sequences))]
    for path, sequence in zip(paths, sequences, strict=True):
        save_file({"video": np.ascontiguousarray(sequence, np.float32)}, path)
    return paths


def duplicates_among(folder, held_out, others):
    paths = stored(folder, [*held_out, *others])
    return find_near_duplicates(
        paths[: len(held_out)], paths[len(held_out) :], lambda features: features["video"], 0.75
    )


@settings(max_examples=15)
@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20), st.sampled_from([8, 100]))
def test_a_noisy_copy_with_another_cut_is_found_among_routines_from_the_same_rink(
    tmp_path_factory, lost_start, lost_end, extra, width
):
    random = np.random.default_rng(lost_start)
    rink = 10 * random.normal(size=width)
    routines = [rink + random.normal(size=(random.integers(150, 200), width)) for _ in range(8)]
    copy = np.vstack([rink + random.normal(size=(extra, width)), routines[5][lost_start : -1 - lost_end]])
    copy = 0.8 * copy + 0.3 * random.normal(size=copy.shape) + 1
    folder = tmp_path_factory.mktemp("duplicates")
    assert duplicates_among(folder, [routines[0], copy], routines[1:]) == [(1, 4)]
    assert duplicates_among(folder, routines[1:], [routines[0], copy]) == [(4, 1)]


def test_the_screen_loses_no_pair_that_a_comparison_of_all_finds(tmp_path):
    random = np.random.default_rng(0)
    sources = [random.normal(size=(random.integers(20, 90), 64)) for _ in range(25)]
    copies = [
        s[n:] + random.uniform(0.3, 0.8) * random.normal(size=s[n:].shape) for s in sources for n in (0, 2, 5)
    ]
    expected = [
        (i, j)
        for i, first in enumerate(map(movement, copies))
        for j, second in enumerate(map(movement, copies))
        if correlation(first, second) >= 0.75
    ]
    assert len(copies) < len(expected) < 3 * len(copies)
    assert duplicates_among(tmp_path, copies, copies) == expected


def test_a_shared_title_sequence_a_still_picture_and_a_single_step_make_no_duplicates(tmp_path):
    random = np.random.default_rng(0)
    title = 5 * random.normal(size=(15, 16))
    first, second = (
        [np.vstack([title, random.normal(size=(60, 16))]), np.full((70, 16), 0.1), title[:1]]
        for _ in range(2)
    )
    assert duplicates_among(tmp_path, first, second) == []
    assert duplicates_among(tmp_path, [], second) == duplicates_among(tmp_path, first, []) == []


@pytest.fixture
def fisv(realdata, tmp_path):
    runpy.run_path(realdata / "fisv" / "unpack.py")["main"](tmp_path / "fisv", False)
    files = sorted((tmp_path / "fisv").glob("*/*.npy"), key=lambda file: int(file.stem))
    return stored(tmp_path / "features", [np.load(file) for file in files])


def test_the_only_duplicates_in_fisv_are_124_and_417(fisv):
    assert [(i + 1, j + 1) for i, j in family.near_duplicates(fisv, fisv) if i != j] == [
        (124, 417),
        (417, 124),
    ]


def test_among_rendered_routines_only_a_recut_and_reencoded_copy_is_a_duplicate(tmp_path):
    for number in (1, 2):
        render(tmp_path, number)
    videos = sorted(tmp_path.glob("*.mp4"))
    original = Video(videos[0], "original")
    write_video(tmp_path / "copy.mp4", original.frames(range(3, original.frame_count - 5)), 10, crf=23)
    recordings = [
        Recording(path, path.name, {}, {path.stem: RoutineCut()}) for path in [*videos, tmp_path / "copy.mp4"]
    ]
    recipe = SkatingRecipe(features=DEMO_FEATURES | {"sound_encoder": None})
    for result in family.extractor(recipe, torch.device("cpu")).extract(recordings):
        save_file(result.features, tmp_path / result.key)
    paths = [recording.path.with_suffix("") for recording in recordings]
    assert [(i, j) for i, j in family.near_duplicates(paths, paths) if i < j] == [(0, 16)]


def test_a_file_matches_itself_without_the_dear_look_at_its_detail(tmp_path, monkeypatch):
    paths = stored(tmp_path, np.random.default_rng(0).normal(size=(3, 40, 16)))
    monkeypatch.setattr("sidespin_models.near_duplicates.detail", None)
    assert find_near_duplicates(paths[2:], paths, lambda features: features["video"], 0.75, 0.5) == [(0, 2)]
