"""The one exception that bad input raises."""


class RtlocError(ValueError):
    """Input that rtloc cannot use. The message names the thing, the cause and the way out, in one line."""
