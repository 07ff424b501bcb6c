"""Finding peaks."""

import numpy as np

from rtloc.grid import Floats


def local_maxima(values: Floats) -> Floats:
    """Keep each of some non-negative values that is at least as high as its neighbours, and set the others to 0."""
    padded = np.pad(values, 1)
    return values * ((values >= padded[:-2]) & (values >= padded[2:]))
