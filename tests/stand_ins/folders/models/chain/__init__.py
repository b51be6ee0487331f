"""A toy model format that is not ONNX: a text file with one unary operator a line."""
