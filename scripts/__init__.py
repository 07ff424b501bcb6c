"""Tools for working on rtloc. They need the checkout."""
