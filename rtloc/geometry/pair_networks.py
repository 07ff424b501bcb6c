"""The names of a model's per-band networks for pairs of microphones."""

EARS = "bands"
BEHIND_THE_EAR = "pair-behind-the-ear"
SPANS = {f"pair-{millimetres}mm": millimetres / 1000 for millimetres in (30, 45, 67, 82, 100, 150, 220, 330)}
"""The span of each network for bare microphones: the path difference, in metres, that it calls 90 degrees.

A network is trained on spacings from 60% of its span to all of it.
"""
