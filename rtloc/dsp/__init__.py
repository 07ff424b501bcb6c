"""Signal processing that knows no feature and no model."""
