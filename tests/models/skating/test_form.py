import datetime
from dataclasses import replace

import numpy as np
import pytest

from sidespin_models.interface import TrainingData
from sidespin_models.skating.sample import RoutineDetails, skater_key
from tests.models.skating.sample_routines import examples_of, fit_on, from_video, recipe_of

LEVELS = {"Zoë Ångström": 20, "Yu-Na Park": 30, "Mia Holm": 40, "Ida Berg": 30}
DATES = [datetime.date(2024, month, 1) for month in range(1, 11)]
FEATURES = from_video(np.random.default_rng(1), clips=2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The features tell nothing, and the skater's name nearly all."""
    folder, random, examples = tmp_path_factory.mktemp("features"), np.random.default_rng(0), []
    for date in DATES:
        marks = [
            {"tes": random.normal(level), "pcs": level, "composition": level / 5} for level in LEVELS.values()
        ]
        own = examples_of(folder / str(date), [(from_video(random, clips=2), each) for each in marks], date)
        examples += [
            replace(one, competition=str(date), details=RoutineDetails(skater=name, segment="short"))
            for one, name in zip(own, LEVELS, strict=True)
        ]
    return TrainingData(examples, [])


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    return fit_on(tmp_path_factory.mktemp("fit"), data, recipe_of(share=1, model={"form": True}))


def answer(fit, **details):
    return fit.predict([(FEATURES, RoutineDetails(**details))])[0]


def test_the_answer_has_the_forecast_and_the_score_that_a_blind_model_gives(fit, data, tmp_path):
    blind = answer(fit_on(tmp_path, data, recipe_of(share=1)), skater="Mia Holm")
    forecast = answer(fit, skater="Mia Holm")
    assert not {"blind_scores", "earlier_marks"} & set(blind.model_dump())
    assert forecast.blind_scores == blind.scores
    assert (forecast.earlier_marks, forecast.warnings) == (10, [])
    assert forecast.scores.model_dump() == pytest.approx({"tes": 40, "pcs": 40, "composition": 8}, rel=0.06)
    assert sum(clip.tes for clip in forecast.timeline) == pytest.approx(forecast.scores.tes)
    assert np.ptp(forecast.intervals.total) < np.ptp(blind.intervals.total) / 2


@pytest.mark.parametrize(
    ("details", "warning"),
    [
        ({}, "No skater is named"),
        ({"skater": " - "}, "No skater is named"),
        ({"skater": "Somebody New"}, "No earlier marks of Somebody New"),
        ({"skater": "Mia Holme"}, "Did you mean Mia Holm?"),
        ({"skater": "Mia Holm", "segment": "free"}, "in this event"),
        ({"skater": "Mia Holm", "date": "2024-01-01"}, "No earlier marks"),
    ],
)
def test_without_earlier_marks_the_score_is_blind_and_says_so(fit, details, warning):
    found = answer(fit, **details)
    assert (found.scores, found.earlier_marks) == (found.blind_scores, 0)
    assert warning in found.warnings[-1]


@pytest.mark.parametrize("month", range(2, 11))
def test_no_mark_of_the_same_or_a_later_date_is_used(fit, month, monkeypatch):
    date, key = DATES[month - 1], skater_key("Mia Holm")
    before = answer(fit, skater="Mia Holm", date=str(date))
    marks = [m if m.date < date else m.model_copy(update={"tes": 0}) for m in fit.config.form.marks[key]]
    monkeypatch.setitem(fit.config.form.marks, key, marks)
    assert answer(fit, skater="Mia Holm", date=str(date)) == before
    assert before.earlier_marks == month - 1


def test_old_marks_fade(fit):
    found = answer(fit, skater="Mia Holm", date="2032-01-01")
    assert found.scores.tes == pytest.approx(found.blind_scores.tes, abs=0.1)


@pytest.mark.parametrize(
    "spellings",
    [
        ["Zoë Ångström", "ANGSTROM Zoe", "Zoe\u0308  A\u030angstro\u0308m ", "Angstrom, Zoe (SWE)"],
        ["Yu-Na Park", "PARK Yuna", "yu na park"],
        ["Ida Sø / Jan Wał", "WAL Jan & SO Ida", "Ida So and Jan Wal"],
        ["山田 花子", "山田花子"],
    ],
)
def test_a_name_is_known_however_it_is_typed(spellings):
    assert len(set(map(skater_key, spellings))) == 1


def test_other_names_stay_apart():
    names = ["Rika Holm", "Kira Holm", "Skater 12", "Skater 21", "102", "210", "1", "2"]
    names += ["山田 花子", "山田 桃子"]
    assert len(set(map(skater_key, names))) == len(names)
