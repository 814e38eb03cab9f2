"""A job's entry point whose GPU workers get a simulated device, as the fake nodes' GPUs do not exist."""

import sys

from sidespin.cluster import driver
from sidespin.compute import resources
from tests.components.compute.workers import PlacementWithoutCompiler

if __name__ == "__main__":
    resources.Placement = PlacementWithoutCompiler
    sys.exit(driver.main(*sys.argv[1:]))
