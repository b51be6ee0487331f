"""PyTorch modules, exported programs and ETRecords, expressed in ONNX's operators."""
