"""The exceptions that bad input raises."""


class RtlocError(ValueError):
    """Input that rtloc cannot use. The message names the thing, the cause and the way out, in one line."""


class ModelError(RtlocError):
    """A model that cannot be used. Unlike a bad recording, it ends a run over many files at once."""
