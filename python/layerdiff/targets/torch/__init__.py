"""PyTorch itself: eager, or through `torch.compile`."""
