"""From evidence to estimates: the localizer, its methods and its results."""
