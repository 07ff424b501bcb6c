"""The terminal's dial and the web page."""
