import copy
import datetime
import functools
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sidespin_models.errors import InputError
from sidespin_models.interface import TrainingData
from sidespin_models.skating import family
from sidespin_models.skating.features.dataset import Routine, RoutineBatch
from sidespin_models.skating.sample import RoutineDetails
from sidespin_models.skating.settings import PROFILES, SkatingRecipe
from sidespin_models.skating.training.train import train_mixer
from sidespin_models.training.context import TrainContext
from tests.models.skating.sample_routines import (
    CPU,
    DETAILS,
    examples_of,
    explained,
    fit_on,
    fitted,
    from_video,
    predicted,
    recipe_of,
)
from tests.models.threads import at_once
from tests.models.training.workers import keeping, run_in_subgroup

PAPER_FORM = {"mixer": {"width": 16, "knots": 4, "movement": False}, "seasons": False}


def mixed_routines(count, seed=0):
    """Of 4 to 6 clips; every third is silent, and every second has a component mark."""
    random = np.random.default_rng(seed)
    return [
        (
            from_video(random, clips=4 + number % 3, sound=number % 3 != 1),
            {"tes": 30.0 + number, "pcs": 25.0 - number} | ({"composition": 7.0} if number % 2 else {}),
        )
        for number in range(count)
    ]


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("fit"), mixed_routines(4), recipe_of(seeds=2))


def test_four_routines_give_a_model_whose_timeline_adds_up(fit):
    (answer,) = fit.predict([(from_video(np.random.default_rng(1)), DETAILS)])
    assert json.loads(json.dumps(answer.model_dump(), allow_nan=False)) == answer.model_dump()
    assert list(answer.scores.model_dump()) == ["tes", "pcs", "composition"]
    assert [(row.clip, row.start) for row in answer.timeline] == [(c, 2 * c) for c in range(5)]
    for score in ("tes", "pcs"):
        assert sum(getattr(row, score) for row in answer.timeline) == pytest.approx(
            getattr(answer.scores, score)
        )
    assert answer.warnings == []


def test_a_routine_scores_the_same_alone_and_in_any_batch(fit):
    random = np.random.default_rng(2)
    routines = [(from_video(random, clips, sound=clips % 2), {}) for clips in random.integers(1, 30, 19)]
    alone = np.concatenate([predicted(fit, [routine], "tes") for routine in routines])
    np.testing.assert_allclose(predicted(fit, routines, "tes"), alone, atol=1e-4)
    np.testing.assert_allclose(predicted(fit, routines[::-1], "tes")[::-1], alone, atol=1e-4)


def test_concurrent_predictions_equal_sequential_ones(fit):
    random = np.random.default_rng(3)
    requests = [[(from_video(random, clips), DETAILS)] for clips in (3, 9, 20, 31)]
    assert at_once(fit.predict, requests) == [fit.predict(request) for request in requests]


def test_the_saved_config_keeps_its_keys(fit, tmp_path):
    fit.save(tmp_path)
    assert list(json.loads((tmp_path / "model.json").read_text())) == [
        "format",
        "settings",
        "experience",
        "competitions",
        "half_widths",
        "fitted_share",
        "form",
    ]


def test_details_change_warnings_but_never_scores(fit):
    features = from_video(np.random.default_rng(1))
    stranger = RoutineDetails(skater="Skater 03", discipline="pairs", segment="free", factor=2.0)
    plain, other = fit.predict([(features, RoutineDetails()), (features, stranger)])
    assert other.scores.model_dump() == pytest.approx(plain.scores.model_dump())
    assert plain.warnings == []
    assert "discipline 'pairs'" in other.warnings[0]
    assert "segment 'free'" in other.warnings[1]


@pytest.mark.parametrize(("clips", "word"), [(1, "far shorter"), (40, "far longer")])
def test_an_unusual_length_is_scored_with_a_warning(fit, clips, word):
    (answer,) = fit.predict([(from_video(np.random.default_rng(1), clips), RoutineDetails())])
    assert len(answer.timeline) == clips
    assert word in answer.warnings[0]


def test_a_video_of_a_single_run_is_scored(fit):
    features = from_video(np.random.default_rng(1), clips=1)
    features |= {"runs": features["runs"][:1], "clips": 0 * features["clips"]}
    assert len(fit.predict([(features, RoutineDetails())])[0].timeline) == 1


def test_scores_stay_within_what_judges_can_give(fit):
    features = from_video(np.random.default_rng(1))
    extremes = [
        (features | {"audio": features["audio"] * factor}, RoutineDetails()) for factor in (-3000, 3000)
    ]
    answers = fit.predict(extremes)
    assert min(answer.scores.tes for answer in answers) == 0
    for answer in answers:
        assert 0 <= answer.scores.composition <= 10
        assert sum(row.tes for row in answer.timeline) == pytest.approx(answer.scores.tes, abs=1e-6)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (from_video(np.random.default_rng(0), width=13), "width 12, and cannot take .* width 13"),
        (from_video(np.random.default_rng(0)) | {"audio": np.ones((5, 7), np.float16)}, "width 6, not 7"),
        ({"video": np.ones((5, 15, 12), np.float32)}, "trained on raw video"),
        (from_video(np.random.default_rng(0)) | {"audio": np.full((5, 6), np.inf)}, "too large"),
    ],
)
def test_other_features_are_refused(fit, features, message):
    with pytest.raises(InputError, match=message):
        fit.predict([(features, RoutineDetails())])


@pytest.mark.parametrize(("shape", "clips"), [((9, 12), 3), ((2, 12), 1), ((1, 1), 1), ((5, 3, 12), 5)])
@pytest.mark.parametrize("sound", [False, True])
def test_precomputed_features_of_any_shape(tmp_path, shape, clips, sound):
    random = np.random.default_rng(0)
    videos = [{"video": random.normal(size=shape).astype(np.float32)} for _ in range(4)]
    audio = {"audio": np.ones((shape[0], 2), np.float32)}
    fit = fitted(
        tmp_path, [(v | audio if sound else v, {"tes": 30, "pcs": 20}) for v in videos], recipe_of(1)
    )

    heard, silent = fit.predict([(videos[0] | audio, RoutineDetails()), (videos[0], RoutineDetails())])
    assert [row.start for row in heard.timeline] == [None] * clips
    assert heard.scores.model_dump() == pytest.approx({"tes": 30, "pcs": 20}, abs=0.2)
    assert ["no sound" in warning for warning in silent.warnings] == [True] * sound
    assert family.summary(videos[0]).shape == shape[-1:]
    with pytest.raises(InputError, match=r"precomputed features .* cannot take raw video"):
        fit.predict([(from_video(random), RoutineDetails())])


def test_the_mixer_alone_learns_from_picture_and_sound_and_from_marks_that_few_routines_have(
    tmp_path, real_device
):
    random, routines = np.random.default_rng(0), []
    for number in range(80):
        features, (seen, heard) = from_video(random, clips=3), random.normal(size=2)
        features["runs"][:, :4] += np.float16(2 * seen)
        features["audio"][:, :3] += np.float16(3 * heard)
        component = {"presentation": 6 + heard} if number % 2 or number >= 60 else {}
        routines.append((features, {"tes": 30 + 4 * seen, "pcs": 25 + 3 * heard} | component))
    fit = fitted(tmp_path, routines[:60], recipe_of(epochs=25, share=0), real_device)
    for score in ("tes", "pcs", "presentation"):
        assert explained(fit, routines[60:], score) > 0.7


def test_a_fit_on_cuda_answers_as_one_on_the_cpu(tmp_path, cuda):
    recipe, new = recipe_of(epochs=1, crop=0.5), mixed_routines(3, seed=1)
    on_cpu, on_gpu = (fitted(tmp_path / one.type, mixed_routines(4), recipe, one) for one in (CPU, cuda))
    assert predicted(on_gpu, new, "tes") == pytest.approx(predicted(on_cpu, new, "tes"), abs=0.1)


def skated(random, fall):
    """80 clips of gliding to and fro. Clips overlap, so a fall shows in three."""
    video = 0.02 * random.normal(size=(80, 1, 8)).astype(np.float32)
    video[:, 0, :4] += np.sin(np.arange(80) + random.uniform(0, 6))[:, None]
    if fall is not None:
        video[fall : fall + 3, 0, 4:] += 1
    return {"video": video}, {"tes": 40.0 if fall is None else 34.0, "pcs": 30.0}


def test_both_models_learn_from_a_fall_far_back_in_a_long_routine_which_shows_as_a_dip(tmp_path):
    random = np.random.default_rng(0)
    routines = [skated(random, random.integers(6) if number % 2 else None) for number in range(44)]
    fit = fitted(tmp_path, routines[:32], recipe_of(epochs=30, dropout=0))
    for fit.ridge_share in (0, 1):
        assert explained(fit, routines[32:], "tes") > 0.8
        (answer,) = fit.predict([(skated(random, fall=3)[0], RoutineDetails())])
        assert min(answer.timeline, key=lambda row: row.tes).clip in (3, 4, 5)


def two_seasons(folder):
    """The same routine, marked 20 in 2018 and 30 in 2024."""
    features, examples = from_video(np.random.default_rng(0), clips=1), []
    for year, tes in ((2018, 20), (2024, 30)):
        routines = [(features, {"tes": tes, "pcs": 20})] * 2
        examples += examples_of(folder / str(year), routines, datetime.date(year, 1, 1))
    return features, TrainingData(examples, [])


def test_recent_seasons_count_more_also_in_the_papers_form(tmp_path):
    features, data = two_seasons(tmp_path)
    fit = fit_on(tmp_path, data, recipe_of(epochs=60, dropout=0, distillation=0, model=PAPER_FORM))
    assert fit.mixers[0].network.video_projection.in_features == 12
    assert predicted(fit, [(features, None)], "tes")[0] == pytest.approx(28, abs=0.3)


def test_both_parts_score_at_the_level_of_the_routines_season_and_all_new_routines_at_one_level(tmp_path):
    features, data = two_seasons(tmp_path)
    fit = fit_on(tmp_path, data, recipe_of())
    dates = ("2018-01-01", "2024-01-01", None, "2024-01-02", "2040-01-01")
    for fit.ridge_share in (0, 1):
        answers = fit.predict((features, RoutineDetails(date=date)) for date in dates)
        old, newest, undated, coming, distant = (answer.scores.tes for answer in answers)
        assert (old, newest) == pytest.approx((20, 30), abs=1)
        assert (undated, distant) == pytest.approx((coming, coming), abs=1e-4)
        assert 0.1 < coming - newest < 0.5


def test_the_ridge_alone_trains_no_mixer_and_answers_as_beside_one(tmp_path, fit):
    alone, routines = fitted(tmp_path, mixed_routines(4), recipe_of(share=1)), mixed_routines(3, seed=1)
    assert family.members(recipe_of(share=1), None) == alone.mixers == []
    beside = copy.copy(fit)
    beside.ridge_share = 1
    np.testing.assert_allclose(predicted(alone, routines, "tes"), predicted(beside, routines, "tes"))


def test_a_crop_gives_the_mixer_what_the_whole_routine_gives_it(fit):
    routine = Routine.of(from_video(np.random.default_rng(0), clips=20), 1)
    whole = fit.mixers[0].movement(RoutineBatch.of([routine], 0))[routine.clips]
    parts = (slice(0, 3), slice(8, 12), slice(17, 20))
    crops = RoutineBatch.of([routine.crop(part) for part in parts], 0)
    expected = torch.cat([whole[part] for part in parts])
    torch.testing.assert_close(fit.mixers[0].movement(crops)[crops.clips], expected, atol=1e-3, rtol=0)


def weights_after(data, context):
    return train_mixer(data, recipe_of(batch=3, keep="best", rate=1e-3).model, context, 0)[0].state_dict()


@pytest.fixture
def data(tmp_path):
    examples = examples_of(tmp_path / "features", mixed_routines(9))
    return TrainingData(examples[:7], examples[7:])


def test_two_workers_train_as_one(data, tmp_path):
    alone = weights_after(data, TrainContext(CPU))
    for weights in run_in_subgroup(functools.partial(weights_after, data), tmp_path):
        # A LayerNorm cancels these biases, so Adam scales up a gradient that is only rounding.
        compared = [name for name in alone if not name.endswith("token_mlp.down.bias")]
        torch.testing.assert_close(
            *({n: w[n] for n in compared} for w in (weights, alone)), rtol=0, atol=2e-5
        )


def test_a_resumed_training_equals_an_unbroken_one(data, tmp_path):
    saved = []
    unbroken = weights_after(data, TrainContext(CPU, save=keeping(saved, tmp_path), checkpoint_seconds=0))
    resumed = weights_after(data, TrainContext(CPU, checkpoint=saved[0]))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("keep", "patience", "waits"),
    [("best", None, True), ("last", 1, True), ("last", 4, False), ("last", None, False)],
)
def test_a_refit_waits_only_where_validation_may_choose_the_epoch(data, tmp_path, keep, patience, waits):
    recipe, context = recipe_of(epochs=4, keep=keep, patience=patience, rate=0.3), TrainContext(CPU)
    assert recipe.refit_waits() == waits
    if not waits:
        family.train("mixer-1", recipe, data, context, tmp_path / "measured")
        assert (tmp_path / "measured" / family.KEPT_EPOCH).read_text() == "4"


def test_a_ridge_that_taught_on_all_routines_is_kept_and_gives_the_same_model(data, tmp_path):
    recipe, everything = recipe_of(epochs=1), TrainingData([*data.train, *data.validation], [])
    members = {"mixer-1": tmp_path / "mixer"}
    family.train("mixer-1", recipe, everything, TrainContext(CPU), members["mixer-1"])
    family.assemble(members, recipe, everything, CPU, tmp_path / "kept")
    (members["mixer-1"] / family.TEACHER).unlink()
    family.assemble(members, recipe, everything, CPU, tmp_path / "solved")
    for kept in (tmp_path / "kept").iterdir():
        assert kept.read_bytes() == (tmp_path / "solved" / kept.name).read_bytes()


def test_a_refit_trains_for_as_long_as_the_measured_fit_was_improving(data, tmp_path):
    recipe, measured, refit = recipe_of(epochs=30, keep="best", patience=2), {}, {}
    family.train("mixer-1", recipe, data, TrainContext(CPU, log=measured.__setitem__), tmp_path / "measured")
    everything = replace(data, train=[*data.train, *data.validation], validation=[])
    everything = replace(everything, measured=tmp_path / "measured")
    family.train("mixer-1", recipe, everything, TrainContext(CPU, log=refit.__setitem__), tmp_path / "refit")
    assert len(refit) == len(measured) - 2 == min(measured, key=lambda e: measured[e]["validation_loss"])


def test_members_differ_and_each_is_repeatable(data, tmp_path):
    recipe, heads = recipe_of(epochs=1, seeds=2), []
    for member in [*family.members(recipe, data), "mixer-1"]:
        family.train(member, recipe, data, TrainContext(CPU), tmp_path)
        heads.append(load_file(tmp_path / "weights.safetensors")["network.head.weight"].clone())
    assert heads[0].equal(heads[2])
    assert not heads[0].equal(heads[1])


@pytest.mark.parametrize("profile", PROFILES)
def test_precomputed_input_drops_the_encoders_from_the_recipe(profile):
    recipe = SkatingRecipe(**PROFILES[profile])
    assert recipe.for_kind("video").features is not None
    assert recipe.for_kind("features[1024]") == recipe.model_copy(update={"features": None})


def test_settings_load_no_torch_and_the_family_no_encoders():
    code = (
        "import sys, sidespin_models.skating.settings; assert 'torch' not in sys.modules;"
        "import sidespin_models.skating.family; assert not {'transformers', 'timm', 'av'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
