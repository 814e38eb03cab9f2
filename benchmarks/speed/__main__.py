"""Times sidespin beside the plain and the best stock way, on the GPU if there is one.

python -m benchmarks.speed [NAME...]

Needs none of the orchestration packages.
"""

import argparse
import platform
from importlib import import_module

import torch

from benchmarks.speed.timing import SpeedComparison
from sidespin_models.gpu.checks import recorded

NAMES = ("skating_extraction", "skating_training", "strokes_extraction", "strokes_training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(f"{hardware}, {torch.get_num_threads()} CPU threads, PyTorch {torch.__version__}\n")
    print("| Work | Way | First call, s | Steady, s | Rate | sidespin's lead |\n|---|---|---|---|---|---|")
    for name in arguments.names:
        for comparison in import_module(f"benchmarks.speed.{name}").comparisons(device):
            _print(comparison)
    print()
    for check in recorded():
        print(check.warning if check.problem else f"{check.summary}, {check.error:.1e} off the plain path")


def _print(comparison: SpeedComparison) -> None:
    ours, work = comparison.rate("sidespin"), comparison.work
    for way, timing in comparison.timings.items():
        rate = f"{comparison.rate(way):.3g} {comparison.unit}/s"
        lead = "" if way == "sidespin" else f"{ours / comparison.rate(way):.1f}x"
        print(f"| {work} | {way} | {timing.first:.2f} | {timing.steady:.2f} | {rate} | {lead} |", flush=True)
        work = ""


if __name__ == "__main__":
    main()
