"""A job's entry point whose extraction lasts until a second node has come, as one of real videos would."""

import sys

import ray

from sidespin.cluster import driver
from sidespin.compute.extraction import _Pool
from tests.servers import eventually


def note_slowly(pool, outcome, note=_Pool._note):
    eventually(lambda: ray.cluster_resources()["CPU"] >= 4, seconds=120)
    note(pool, outcome)


if __name__ == "__main__":
    _Pool._note = note_slowly
    sys.exit(driver.main(*sys.argv[1:]))
