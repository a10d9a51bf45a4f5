"""In each process that a test starts, the collector would otherwise take a fifth of the imports' time."""

import gc

gc.set_threshold(100_000)
