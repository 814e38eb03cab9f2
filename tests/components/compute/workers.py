"""What Ray's workers must be able to import for the tests."""

import os
from contextlib import ExitStack

from sidespin.compute.resources import Placement

_until_exit = ExitStack()


class PlacementWithoutCompiler(Placement):
    """Its workers have this machine's GPU or a simulated one, and compiled code fails on them."""

    def prepare_worker(self):
        import torch

        from tests.simulated_gpu import simulated_gpu

        if not torch.cuda.is_available():
            _until_exit.enter_context(simulated_gpu())
        torch.compile = lambda function, **options: _no_compiler
        return super().prepare_worker()


class PlacementWithCrashingDecoder(PlacementWithoutCompiler):
    def prepare_worker(self):
        from sidespin_models.media import nvdec

        decode = nvdec.gpu_pictures

        def crashing(video, *arguments):
            return os._exit(1) if video.name.endswith("-08.mp4") else decode(video, *arguments)

        nvdec.gpu_pictures = crashing
        return super().prepare_worker()


def _no_compiler(*arguments, **options):
    raise RuntimeError("Failed to find C compiler.")
