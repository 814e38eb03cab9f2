"""Every Python that the tests start reads this. Garbage collection takes a fifth of the imports' time."""

import gc

gc.set_threshold(100_000)
