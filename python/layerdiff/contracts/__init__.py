"""What models, targets and runs agree on. Of our own code, this imports only the core."""
