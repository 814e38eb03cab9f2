"""Runs several readers in threads, so that decoding overlaps with whatever consumes it."""

import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")


def interleave(readers: Iterable[Generator[Item]], threads: int, ahead: int) -> Generator[Item]:
    """Each reader's items in order, mixed with those of the others that are running.

    At most `threads` readers run, and at most `ahead` items wait. `readers` is advanced in the caller's
    thread, when a place is free. A reader's error is raised here; closing stops them all.
    """
    arrivals: SimpleQueue[tuple[Item] | Future[None]] = SimpleQueue()
    room = threading.Semaphore(ahead)
    stopped = threading.Event()

    def drain(reader: Generator[Item]) -> None:
        with closing(reader):
            for item in reader:
                room.acquire()
                if stopped.is_set():
                    return
                arrivals.put((item,))

    waiting, running = iter(readers), set[Future[None]]()
    with ThreadPoolExecutor(threads, thread_name_prefix="reader") as pool:
        try:
            while True:
                while len(running) < threads and (reader := next(waiting, None)) is not None:
                    running.add(future := pool.submit(drain, reader))
                    future.add_done_callback(arrivals.put)
                if not running:
                    return
                arrival = arrivals.get()
                if isinstance(arrival, Future):
                    arrival.result()
                    running.remove(arrival)
                else:
                    room.release()
                    yield arrival[0]
        finally:
            stopped.set()
            room.release(threads)
