"""Where estimates go: lines of text, OSC and LSL."""
