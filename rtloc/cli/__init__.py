"""One module for each command: arguments in, text out."""
