"""LiteRT, with its built-in kernels, XNNPACK or its GPU accelerator."""
