"""What can be wrong with the input, as the codes that kernels write. docs/files.md defines each."""

import numpy as np

from rtloc.jit.compile import subkernel

CONDITIONS = ("ok", "identical", "silent", "mismatch", "inverted", "unrelated")
OK, IDENTICAL, SILENT, MISMATCH, INVERTED, UNRELATED = range(len(CONDITIONS))
BOTH = -1  # in place of 0 or 1, for a fault that cannot be attributed to one channel

# The fields that describe a hop's condition.
CONDITION = {
    "condition": np.uint8,
    "faulty_channel": np.int8,
    "in_array": np.bool_,  # there are more than two microphones
    "spacing": np.float32,  # the microphones' apparent spacing in metres
    "dead_channels": np.uint64,  # this and the next have a bit for each column that an array has left out
    "inverted_channels": np.uint64,
}


@subkernel
def gives_direction(condition: int) -> bool:
    """Whether the channels carry a direction at all. Under a mismatch they do, though its angle may be far off."""
    return condition in (OK, MISMATCH)
