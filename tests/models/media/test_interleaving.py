import itertools
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.media.interleaving import interleave


@given(lengths=st.lists(st.integers(0, 9), max_size=6), threads=st.integers(1, 4), ahead=st.integers(1, 4))
def test_each_reader_keeps_its_order_and_few_items_wait(lengths, threads, ahead):
    made, taken = [], []

    def reader(name, length):
        for number in range(length):
            made.append(number)
            yield name, number

    for item in interleave(itertools.starmap(reader, enumerate(lengths)), threads, ahead):
        taken.append(item)
        assert len(made) <= len(taken) + ahead + threads
    for name, length in enumerate(lengths):
        assert [number for owner, number in taken if owner == name] == list(range(length))


def test_an_error_is_raised_and_stops_the_other_readers():
    def failing():
        yield 0
        raise OSError("disk")

    before = threading.active_count()
    with pytest.raises(OSError, match="disk"):
        list(interleave([(n for n in itertools.count()), failing()], 2, 2))
    assert threading.active_count() <= before
