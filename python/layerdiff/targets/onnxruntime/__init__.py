"""ONNX Runtime, with any installed execution provider."""
