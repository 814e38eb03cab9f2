"""Calls one function from several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


def at_once(call, inputs):
    """`call(each)` for all inputs, each in a thread of its own, started together."""
    start = threading.Barrier(len(inputs))

    def started(each):
        start.wait()
        return call(each)

    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(started, inputs))


def repeated_during(other_work, call):
    """What `call()` gives, again and again, for as long as `other_work()` runs in another thread."""
    with ThreadPoolExecutor(1) as pool:
        running, results = pool.submit(other_work), [call()]
        while not running.done():
            results.append(call())
        running.result()
    return results


@contextmanager
def torch_threads(count):
    """Afterwards, this thread and a new one must still have them all."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
        with ThreadPoolExecutor(1) as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == count
    finally:
        torch.set_num_threads(before)
