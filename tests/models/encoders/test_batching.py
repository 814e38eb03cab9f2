import ctypes
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.encoders.batching import Batcher, TokenBuffer
from sidespin_models.encoders.cores import Cores, keep_freed_memory
from sidespin_models.errors import InfrastructureError, InputError
from tests.models.encoders.small import CPU
from tests.models.threads import at_once, torch_threads


def doubling(room, sizes):
    def encode(batch):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return 2 * batch

    return encode


@given(owners=st.lists(st.integers(0, 2), max_size=40), room=st.integers(1, 9), padded=st.booleans())
def test_every_token_reaches_its_video_in_order_whatever_memory_there_is(owners, room, padded):
    sizes, outputs = [], {video: TokenBuffer(owners.count(video)) for video in set(owners)}
    batcher = Batcher(doubling(room, sizes), 8, padded)
    for number, owner in enumerate(owners):
        batcher.add(torch.tensor([float(number)]), outputs[owner])
    batcher.flush()
    for video, tokens in outputs.items():
        assert tokens.array[:, 0].tolist() == [2 * n for n, owner in enumerate(owners) if owner == video]
    assert set(sizes if padded else sizes[:-1]) <= {batcher.size}
    assert batcher.size > min(room, 8) // 2


@given(count=st.integers(1, 40), threads=st.sampled_from([2, 3, 9, 16]))
def test_the_cores_share_a_batch_and_keep_its_order(count, threads):
    tokens, calls = TokenBuffer(count), []

    def encode(batch):
        calls.append((len(batch), torch.get_num_threads()))
        return batch

    with torch_threads(threads), (cores := Cores(CPU)).pool() as pool:
        batcher = Batcher(encode, 2, False, cores.lanes, pool)
        for number in range(count):
            batcher.add(torch.tensor([float(number)]), tokens)
        batcher.flush()
    assert tokens.array[:, 0].tolist() == list(range(count))
    assert 1 < cores.lanes <= 8
    # An input that is left over alone has all the threads.
    assert set(calls) <= {(1, threads), (1, threads // cores.lanes), (2, threads // cores.lanes)}


def test_a_thread_that_starts_while_the_cores_are_shared_out_has_them_all():
    with torch_threads(2), Cores(CPU).pool() as pool:
        assert pool.submit(torch.get_num_threads).result() == 1
        assert at_once(lambda _: Cores(CPU).lanes, [None]) == [2]


def test_older_glibc_is_asked_for_no_larger_threshold_than_it_takes(monkeypatch):
    asked = {}
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=asked.__setitem__))
    monkeypatch.setattr("sys.platform", "linux")
    keep_freed_memory()
    assert asked[-3] <= 32 * 2**20  # M_MMAP_THRESHOLD and its limit, from mallopt(3).


def test_no_memory_at_all_is_the_environments_fault():
    with pytest.raises(InfrastructureError, match="too little free memory"):
        Batcher(doubling(0, []), 1, False).add(torch.ones(1), TokenBuffer(1))


def test_a_token_that_overflows_is_never_stored():
    with pytest.raises(InputError, match="NaN or infinite"):
        Batcher(doubling(1, []), 1, False).add(torch.tensor([60_000.0]), TokenBuffer(1))
