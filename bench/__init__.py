"""What needs the checkout: peers, the baseline, and the runs behind the docs' figures."""

import rtloc  # noqa: F401  It turns the telemetry of ONNX Runtime off, which must come before the baseline imports that
