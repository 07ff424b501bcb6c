"""Learning the NMF dictionaries, and tuning the weighted methods."""
