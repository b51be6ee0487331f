"""LiteRT's .tflite files as models."""
