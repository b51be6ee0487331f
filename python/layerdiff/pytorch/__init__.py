"""PyTorch and ExecuTorch. Nothing here is imported until a module or one of their files is given."""
