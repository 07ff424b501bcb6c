"""What needs the checkout: peers, the baseline, and the runs behind the docs' figures."""
