import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.settings import Settings
from sidespin.settings.load import described, listed, read_settings, with_overrides
from sidespin_models.errors import InputError


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "sidespin.yaml").write_bytes(text.encode(encoding))
    return read_settings(tmp_path / "sidespin.yaml")


def test_locations_are_relative_to_the_workspace(tmp_path):
    settings = read(tmp_path, "store: big/store\nskating: {features: {video_encoder: ./weights}}")
    assert settings.store == str(tmp_path / "big" / "store")
    assert settings.inbox == str(tmp_path / "inbox")
    assert settings.skating.features.video_encoder.name == str(tmp_path / "weights")


def test_the_profile_gives_defaults_that_the_file_overrides(tmp_path):
    cpu, cuda = (read(tmp_path, f"profile: {name}\nskating: {{seed: 3}}").skating for name in ("cpu", "cuda"))
    assert "timesformer" in cuda.features.video_encoder.name
    assert "timesformer" not in cpu.features.video_encoder.name
    assert cpu.seed == cuda.seed == 3


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffskating:\r\n  seed: 3\r\n",
        "---\nskating:\n  seed: '3'\n  gate:\n    # margin: 0.2\nstrokes:\n",
        "skating: {seed: 3}  # größer\n\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, "skating:\n  seed: 3\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stoer: x", "no setting stoer. Did you mean store?"),
        ("skating: {gate: {margn: 1}}", "Did you mean skating.gate.margin?"),
        ("skating: {margin: 1}", "Did you mean skating.gate.margin?"),
        ("Profile: cpu", "Did you mean profile?"),
        ("profile: gpu", "profile is not valid: Input should be 'cpu' or 'cuda'"),
        ("skating: {seed: 1}\nskating: {seed: 2}", "line 2 is not valid YAML: skating stands twice"),
        ("skating:\n\tseed: 1", "line 2 is not valid YAML"),
        ("skating: {gate: {margin: .nan}}", "skating.gate.margin is not valid"),
        ("skating: {split: {min_test: 6, max_test: 2}}", "min_test (6) is above max_test (2)"),
        ("- a list", "must hold `key: value` lines"),
        ("store: gs://bucket", "must start with s3://"),
    ],
)
def test_a_wrong_file_is_refused_with_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=r"sidespin\.yaml") as refusal:
        read(tmp_path, text)
    assert message in str(refusal.value)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, "profile: cpu", "utf-16")


def test_a_password_in_a_url_is_refused_and_not_repeated(tmp_path):
    with pytest.raises(InputError, match="credentials") as refusal:
        read(tmp_path, "registry: http://user:hunter2@localhost")
    assert "hunter2" not in str(refusal.value)


def test_overrides_name_the_sport_or_leave_it_out(tmp_path):
    settings = read(tmp_path, "")
    changed = with_overrides(
        settings, "skating", ["model.training.rate=1e-3", "skating.seed=4", "compute.workers=2"]
    )
    assert (changed.skating.model.training.rate, changed.skating.seed, changed.compute.workers) == (
        1e-3,
        4,
        2,
    )
    assert changed.strokes == settings.strokes
    assert with_overrides(settings, "skating", []) == settings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "must read key=value"),
        ("sed=1", "Did you mean skating.seed"),
        ("store=x", "cannot override"),
        ("gate.margin=5", "cannot override"),
    ],
)
def test_a_wrong_override_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        with_overrides(Settings(), "skating", [override])


@given(st.sampled_from([key for key, _ in described() if key.startswith("skating.")]), st.text(max_size=12))
def test_any_override_is_taken_or_refused_in_words(key, value):
    try:
        assert isinstance(with_overrides(Settings(), "skating", [f"{key}={value}"]), Settings)
    except InputError as error:
        assert "verride" in str(error)


def test_settings_survive_the_trip_to_another_machine(tmp_path):
    settings = read(tmp_path, "profile: cpu")
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


def test_every_setting_is_described():
    assert [key for key, _, meaning in listed(Settings()) if not meaning] == []


def test_an_override_brings_a_switched_off_section_back_at_the_profiles_size(tmp_path):
    usual, without = read(tmp_path, ""), read(tmp_path, "strokes: {model: {super_image: null}}")
    change = ["model.super_image.magnitude=5"]
    assert with_overrides(without, "strokes", change) == with_overrides(usual, "strokes", change)
