"""A model's folder, its fitted settings and its ONNX Runtime sessions. It knows no feature."""
