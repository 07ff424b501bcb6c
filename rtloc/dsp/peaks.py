"""Finding peaks."""

import numpy as np

from rtloc.grid import Floats


def local_maxima(values: Floats) -> Floats:
    """Keep each value that is at least as high as its neighbours, and set the others to 0. None may be negative."""
    padded = np.pad(values, 1)
    return values * ((values >= padded[:-2]) & (values >= padded[2:]))
