"""Keys and stored settings survive changes to the settings' classes."""

import datetime
from typing import Annotated

import pytest
from pydantic import create_model

from sidespin.interface.samples import Sample
from sidespin.settings.load import described, with_overrides
from sidespin.sports import SPORTS
from sidespin.storage import keys
from sidespin.workspace import Workspace
from sidespin_models.recipe import Added, Section
from sidespin_models.skating.settings import SkatingFeatures, SkatingRecipe

SAMPLE = Sample(
    competition="cup",
    date=datetime.date(2020, 1, 1),
    video="a.mp4",
    where="labels.csv line 2",
    content="c",
    files={"video": "0" * 32},
    kind="video",
    cut={"start": 1.0},
    targets={"tes": 30.0, "pcs": 20.0},
    details={},
)
STORED = SkatingRecipe().model_dump(mode="json")
AS_IN_0_1_0 = {
    ("cpu", "skating"): ["features.fast_decoding=false"],
    ("cpu", "strokes"): [
        "features.frames=32",
        "features.encoder_frames=16",
        "features.encoder_size=154",
        "features.landmarks=null",
    ],
}
"""What undoes the changes to a profile that the changelog lists."""


def all_keys(recipe):
    return keys.feature_keys(recipe, [SAMPLE])[0], keys.training_key("split", recipe, None)


def recipe_with(annotation, default):
    """The skating recipe of a later release, whose features have one more setting."""
    features = create_model("LaterFeatures", __base__=SkatingFeatures, deblock=(annotation, default))
    return create_model("LaterRecipe", __base__=SkatingRecipe, features=(features, features()))


@pytest.mark.parametrize(
    ("profile", "sport", "extraction"),
    [
        ("cpu", "skating", "38fe6116cc49ca660573e420834f5e98"),
        ("cpu", "strokes", "789f5d564fd3d98c3488acca7f4902d9"),
        ("cuda", "skating", "7e322a5c51e6c46124712a0804e183df"),
        ("cuda", "strokes", "48446d7e0b9825592873d4bc896762cc"),
    ],
)
def test_the_features_of_each_profile_keep_the_key_that_0_1_0_gave_them(tmp_path, profile, sport, extraction):
    settings = with_overrides(
        Workspace.create(tmp_path, profile).settings, sport, AS_IN_0_1_0.get((profile, sport), [])
    )
    assert keys.extraction_key(settings.of(sport)) == extraction


def test_fast_decoding_moves_the_keys_of_large_video_only():
    exact, fast = (SkatingRecipe(features={"fast_decoding": on}) for on in (False, True))
    samples = [SAMPLE.model_copy(update={"short_side": side}) for side in (576, 720)]
    [before] = keys.feature_keys(exact, [SAMPLE])
    assert keys.feature_keys(exact, samples) == [before, before]
    assert [key == before for key in keys.feature_keys(fast, samples)] == [True, False]


def test_a_new_setting_moves_no_key_until_it_is_used():
    later = recipe_with(bool, True)
    assert all_keys(later()) == all_keys(later.from_stored(STORED)) == all_keys(SkatingRecipe())
    assert set(all_keys(later(features={"deblock": False}))).isdisjoint(all_keys(later()))


def test_a_stored_recipe_keeps_its_preprocessing_and_keys_when_the_default_changes():
    later = recipe_with(Annotated[bool, Added(before=True)], False)
    stored, new = later.from_stored(STORED), later.model_validate(STORED)
    assert (stored.features.deblock, new.features.deblock) == (True, False)
    assert all_keys(stored) == all_keys(SkatingRecipe())
    assert set(all_keys(new)).isdisjoint(all_keys(stored))
    assert later.from_stored(new.model_dump(mode="json")) == new


@pytest.mark.parametrize("sport", SPORTS.values(), ids=SPORTS)
def test_every_later_setting_says_what_earlier_releases_did(sport):
    """Without the mark, a change of its default would change what stored models do."""
    first = keys.first_settings()[sport.name]
    later = {name: field for name, field in described(sport.settings) if name not in first}
    marked = [name for name, field in later.items() if any(isinstance(m, Added) for m in field.metadata)]
    assert [name for name in later if not name.startswith(tuple(marked))] == []


@pytest.mark.parametrize("sport", SPORTS.values(), ids=SPORTS)
def test_no_first_setting_is_renamed_or_removed(sport):
    assert set(keys.first_settings()[sport.name]) <= {name for name, _ in described(sport.settings)}


def test_the_defaults_of_a_later_section_may_change():
    def release(size):
        section = create_model("Later", __base__=Section, size=(int, size))
        return recipe_with(Annotated[section | None, Added(before=None)], section())

    first, second = release(256), release(128)
    assert all_keys(second.from_stored(STORED)) == all_keys(SkatingRecipe())
    assert all_keys(second.from_stored(first().model_dump(mode="json"))) == all_keys(first())
    assert set(all_keys(second())).isdisjoint(all_keys(first()))


def test_stored_settings_open_although_a_later_release_refuses_them():
    settings, stored = SPORTS["skating"].settings, {"split": {"min_test": 8}}
    assert settings.from_stored(stored).split.min_test == 8
    with pytest.raises(ValueError, match="above max_test"):
        settings.model_validate(stored)
