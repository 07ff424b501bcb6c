"""The checks of the two channels, which give each hop its condition."""
