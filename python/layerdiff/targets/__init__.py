"""What a model is checked on. Each folder here is one target, and has a spec.py."""
