"""The default method: a recurrent network, its features, and the tracks that follow from its outputs."""
