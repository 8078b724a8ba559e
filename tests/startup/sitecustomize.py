"""Runs in each Python that a test starts, and saves it a quarter of its start and exit.

The collector would walk torch's many objects again and again, and once more at the end.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
