"""Qualcomm's QNN: its provider for ONNX Runtime, its files, and its qnn-net-run."""
