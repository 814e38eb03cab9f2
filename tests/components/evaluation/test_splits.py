import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.evaluation.splits import MIN_SAMPLES, split
from sidespin.interface.settings import SplitSettings
from sidespin_models.errors import InputError
from tests.fabricated import sample


def samples_in(sizes):
    return [sample(c, i, skater=f"Skater {i % 12}") for c, size in enumerate(sizes) for i in range(size)]


def divided(samples, **settings):
    return split(samples, SplitSettings(**settings), "skater")


def competitions(samples):
    return sorted({int(one.competition[-2:]) for one in samples})


@pytest.mark.parametrize(
    ("count", "validation", "test"),
    [(38, [29, 30, 31], [32, 33, 34, 35, 36, 37]), (12, [6, 7], [8, 9, 10, 11]), (8, [4], [5, 6, 7])],
)
def test_the_newest_competitions_are_held_out(count, validation, test):
    parts = divided(samples_in([10] * count))
    assert (competitions(parts.validation), competitions(parts.test)) == (validation, test)
    assert (parts.method, parts.shared_competitions) == ("competition", [])


def test_with_six_competitions_validation_is_carved_from_train_by_skater():
    parts = divided(samples_in([12] * 6))
    assert competitions(parts.test) == [3, 4, 5]
    assert {one.details["skater"] for one in parts.validation}.isdisjoint(
        one.details["skater"] for one in parts.train
    )


def test_with_too_few_competitions_no_skater_is_on_two_sides():
    parts = divided(samples_in([12] * 3))
    train, validation, test = (
        {s.details["skater"] for s in part} for part in (parts.train, parts.validation, parts.test)
    )
    assert parts.method == "athlete"
    assert len(train) + len(validation) + len(test) == 12
    assert test and validation


@given(st.lists(st.integers(1, 30), min_size=1, max_size=25).filter(lambda sizes: sum(sizes) >= MIN_SAMPLES))
def test_every_sample_lands_once_and_there_is_enough_to_train_and_test(sizes):
    samples = samples_in(sizes)
    parts = divided(samples)
    assert sorted(s.content for s in parts.train + parts.validation + parts.test) == sorted(
        s.content for s in samples
    )
    assert len(parts.train) >= 3
    assert 1 <= len(parts.test) <= len(samples) / 2
    if parts.method == "competition":
        assert max(one.date for one in parts.train + parts.validation) < min(one.date for one in parts.test)


def test_a_split_column_wins_unless_ignored():
    samples = [sample(c, i, split="test" if i == 0 else "train") for c in range(10) for i in range(5)]
    parts = divided(samples)
    assert {one.video for one in parts.test} == {"0.mp4"}
    assert parts.validation and len(parts.shared_competitions) == 10
    assert divided(samples, use_column=False).method == "competition"


def test_a_column_without_test_rows_gets_them_from_train():
    samples = [sample(0, i, split="validation" if i < 5 else "train") for i in range(30)]
    parts = divided(samples)
    assert (parts.validation, parts.method) == (samples[:5], "athlete")
    assert parts.test


def test_a_column_that_leaves_nothing_to_train_on_is_refused():
    with pytest.raises(InputError, match="use_column"):
        divided([sample(0, i, split="test") for i in range(9)])


def test_a_column_in_one_sheet_of_many_only_adds_its_rows_to_the_test_set():
    marked = [sample(0, i, split="test" if i < 5 else "train") for i in range(10)]
    parts = divided(marked + samples_in([10] * 12)[10:])
    assert (parts.method, competitions(parts.test)) == ("competition", [0, 8, 9, 10, 11])
    assert parts.test[:5] == marked[:5]
    assert parts.train[:5] == marked[5:]
