"""Recorded tensors in files that belong to no one runtime."""
