"""ONNX models: reading them, and making new ones from them."""
