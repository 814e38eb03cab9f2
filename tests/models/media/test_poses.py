import numpy as np
import pytest

from sidespin_models.interface import Recording
from sidespin_models.media.poses import pose_info
from sidespin_models.strokes.features.clips import read_clips
from sidespin_models.strokes.sample import StrokeCut, pose_problem
from sidespin_models.strokes.settings import StrokeFeatures
from tests.models.media.footage import HEIGHT, WIDTH, film, standing

GAPS = np.random.default_rng(0).random((12, 17, 1)) < 0.2
CLEAN = np.where(GAPS, 0, standing(12))
WRITTEN_OTHERWISE = {
    "pixels": CLEAN * (WIDTH, HEIGHT, 1),
    "nan": np.where(GAPS, np.nan, CLEAN),
    "zeroed with a confidence": np.where(GAPS, (0, 0, 0.3), CLEAN),
    "minus one": np.where(GAPS, -1, CLEAN),
}


def pose_read(video, array):
    np.save(file := video.with_suffix(".pose.npy"), array)
    [clip] = read_clips(Recording(video, video.name, {"pose": file}, {"a": StrokeCut()}), StrokeFeatures())
    return clip.pose


@pytest.mark.parametrize("array", WRITTEN_OTHERWISE.values(), ids=WRITTEN_OTHERWISE)
def test_keypoints_written_otherwise_give_the_clean_pose(tmp_path, array):
    video = film(tmp_path / "a.mp4", 12)
    assert pose_read(video, array) == pytest.approx(pose_read(video, CLEAN), abs=1e-6)


def test_only_files_that_were_once_misread_get_new_features():
    assert [pose_info(array).reading for array in (CLEAN, *WRITTEN_OTHERWISE.values())] == [1, 2, 1, 2, 1]


@pytest.mark.parametrize(
    ("array", "problem"),
    [
        (CLEAN[..., [1, 0, 2]], "x and y look swapped"),
        (CLEAN[..., [1, 0, 2]] * (HEIGHT, WIDTH, 1), "x and y look swapped"),
        (standing(12) * (1, -1, 1) + (0, 1, 0), "upside down"),
        (standing(12) * (2, 2, 1) - (1, 1, 0), "not fractions"),
        (
            standing(12)[:, [11, 12, 14, 16, 11, 13, 15, 5, 6, 0, 1, 5, 7, 9, 6, 8, 10]],
            "not look like COCO's",
        ),
        (standing(12)[:, [0, 5, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4]], "not look like COCO's"),
        (standing(12) - (0, 0, 1) * (np.arange(17) % 2)[:, None], "seems to be depth"),
        (CLEAN * (1, 1, 4), "seems to be depth"),
        (CLEAN * (WIDTH, HEIGHT, 4000), "seems to be depth"),
    ],
)
def test_a_file_that_holds_something_else_is_named(array, problem):
    assert problem in pose_info(array).problem


@pytest.mark.parametrize("scale", [(100, 100, 1), (3840, 2160, 1)])
def test_pixels_must_be_those_of_the_video(scale):
    assert "nor pixels of this 1280x720" in pose_problem(pose_info(CLEAN * scale), 12, (1280, 720))


def test_real_pose_files_pass_unchanged(realdata):
    infos = [pose_info(np.load(file)) for file in realdata.glob("*tennis/*/*.pose.npy")]
    assert [(info.problem, info.reading) for info in infos] == [(None, 1)] * 394
