import signal
from contextlib import suppress

import pytest

from sidespin.signals import Interruptions


def test_a_signal_whose_exception_a_library_replaces_still_ends_the_block_with_its_status():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as ended, Interruptions().watched():
        with suppress(SystemExit):
            signal.raise_signal(signal.SIGTERM)
        raise SystemExit(1)
    assert (ended.value.code, signal.getsignal(signal.SIGTERM)) == (143, before)


def test_a_deferred_signal_waits_for_the_end_of_the_block():
    interruptions, done = Interruptions(), []
    with pytest.raises(SystemExit), interruptions.watched():
        with interruptions.deferred():
            signal.raise_signal(signal.SIGTERM)
            done.append("inside")
        done.append("after")
    assert done == ["inside"]
