"""Combiners turn the front end's evidence into estimates. Each method is one."""
