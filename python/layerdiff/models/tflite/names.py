"""What the format and its target both go by. Importing this loads nothing of LiteRT."""

TFLITE = "tflite"
"""The form of the model, and the file's suffix."""
IDENTIFIER, IDENTIFIER_BYTES = b"TFL3", slice(4, 8)
SIGNATURE = "signature"
"""The option that chooses among a file's graphs."""
