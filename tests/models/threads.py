"""Calls one function from several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor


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
