"""Every Python that the tests start reads this."""

import gc
import os
import sys

gc.set_threshold(100_000)  # Garbage collection takes a fifth of the imports' time.

# A Ray job's driver and a Kubeflow task would each import PyTorch and MLflow anew.
_FORKED = ("sidespin.cluster.driver", "tests.integration.simulated_driver", "kfp.dsl.executor_main")

if sys.orig_argv[1:2] == ["-m"] and sys.orig_argv[2] in _FORKED:
    from sidespin.forking.client import run_forked

    if (status := run_forked(sys.orig_argv[1:])) is not None:
        os._exit(status)
