"""The public functions. They import onnx and the runtimes only when called, which is slow."""
