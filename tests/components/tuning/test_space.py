import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.settings.load import merged
from sidespin.sports import SPORTS
from sidespin.tuning.space import Range, draw_trials, read_space
from sidespin_models.errors import InputError

TODAY = SPORTS["skating"].recipe()
RATE = "model.training.rate"


@pytest.mark.parametrize("profile", ["cpu", "cuda"])
@pytest.mark.parametrize("sport", SPORTS.values(), ids=SPORTS)
def test_each_sports_own_space_gives_distinct_trials_after_todays(sport, profile):
    today = sport.recipe.model_validate(merged(sport.recipe().model_dump(), sport.profiles.get(profile, {})))
    trials = draw_trials(sport.name, today, None, 12)
    assert trials[0].recipe == today
    assert len({trial.recipe.model_dump_json() for trial in trials}) == 12
    assert draw_trials(sport.name, today, None, 5) == trials[:5]
    used = {key: sport.recipe.SEARCH_SPACE[key] for key in trials[0].settings}
    assert read_space(sport.name, today, used) == read_space(sport.name, today, None)


def test_a_small_space_is_tried_whole_and_once():
    trials = draw_trials("skating", TODAY, {"model.training.batch": [8, 16, 32], RATE: ["1e-3"]}, 20)
    found = [tuple(trial.settings.values()) for trial in trials]
    assert found[0] == (TODAY.model.training.batch, TODAY.model.training.rate)
    assert sorted(set(found[1:]) | {(16, 1e-3)}) == [(8, 1e-3), (16, 1e-3), (32, 1e-3)]


def test_keys_may_be_nested_or_name_the_sport():
    spaces = (
        {RATE: {"times": 4}},
        {f"skating.{RATE}": {"times": 4}},
        {"model": {"training.rate": {"times": 4}}},
    )
    first, *others = (read_space("skating", TODAY, space) for space in spaces)
    assert others == [first, first]


def test_a_member_that_is_left_out_is_not_searched():
    today = SPORTS["strokes"].recipe.model_validate({"model": {"super_image": None}})
    assert not [one for one in read_space("strokes", today, None) if "super_image" in one.key]
    with pytest.raises(InputError, match="A section above it is null"):
        read_space("strokes", today, {"model.super_image.grid": [2]})


def test_the_ridge_alone_has_no_mixer_settings_searched():
    today = SPORTS["skating"].recipe.model_validate({"model": {"ridge": {"share": 1}}})
    assert {one.key.split(".")[1] for one in read_space("skating", today, None)} == {"ridge"}


def test_a_bounded_number_that_may_be_null_takes_a_range():
    trials = draw_trials("skating", TODAY, {"model.ridge.share": {"low": 0.5, "high": 1}}, 4)
    assert [0.5 <= trial.recipe.model.ridge.share <= 1 for trial in trials[1:]] == [True] * 3


@given(st.floats(1e-6, 100), st.floats(1.5, 1e3), st.booleans(), st.booleans(), st.floats(0, 1))
def test_values_stay_inside_their_range(low, width, log, whole, share):
    value = Range(low=low, high=low + width, log=log).at(share, whole)
    assert low <= value <= low + width and isinstance(value, int) == whole


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.training.rat": [1]}, f"Did you mean {RATE}?"),
        ({"rate": [1]}, f"Did you mean {RATE}?"),
        ({"seed": [1, 2]}, "only choose the luckiest"),
        ({"features.size": [64]}, "extract all videos again"),
        ({"gate.margin": [1]}, "only the settings under `model`"),
        ({"split.max_test": [3]}, "only the settings under `model`"),
        ({"compute.workers": [2]}, "only the settings under `model`"),
        ({RATE: 0.1}, "must be a list"),
        ({RATE: []}, "must be a list"),
        ({RATE: {"min": 1, "max": 2}}, "must be a list"),
        ({RATE: {"low": 2, "high": 1}}, "low must be below high"),
        ({RATE: {"low": 0, "high": 1, "log": True}}, "low must be above 0"),
        ({RATE: {"low": "a", "high": 1}}, "valid number"),
        ({RATE: {"times": 1}}, "factor above 1"),
        ({RATE: [0.1, -1]}, f"holds -1, and {RATE} is not valid"),
        ({"model.training.dropout": {"low": 0, "high": 2}}, "less than 1"),
        ({"model.training.keep": {"low": 0, "high": 1}}, "takes no range"),
        ({"model.training.batch": {"low": 2.2, "high": 2.8}}, "no whole number"),
        ({RATE: [1], f"skating.{RATE}": [2]}, "twice"),
        ({RATE: [TODAY.model.training.rate]}, "no valid settings but today's"),
        ({}, "nothing to search"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(space, message):
    with pytest.raises(InputError, match=re.escape(message)):
        draw_trials("skating", TODAY, space, 5)


def test_other_pretrained_weights_are_not_searched():
    with pytest.raises(InputError, match="pretrained weights"):
        read_space("strokes", SPORTS["strokes"].recipe(), {"model.super_image.backbone": ["timm/other"]})
