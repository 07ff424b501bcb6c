"""The version of rtloc."""


def version() -> str:
    """Look up the installed version."""
    from importlib import metadata  # importing it would slow down `rtloc --help`

    return metadata.version("rtloc")
