import pytest

from sidespin.interface.samples import Footage


@pytest.mark.parametrize(
    ("other", "repeats"),
    [
        (Footage("a", 101, 262), True),
        (Footage("a", 0, None), True),
        (Footage("a", 150, 160), True),
        (Footage("a", 255, 400), False),
        (Footage("a", 300, None), False),
        (Footage("b", 100, 260), False),
    ],
)
def test_a_corrected_cut_repeats_its_footage_and_a_neighbour_does_not(other, repeats):
    routine = Footage("a", 100, 260)
    assert routine.repeats(other) == other.repeats(routine) == repeats
    assert other.repeats(other)
