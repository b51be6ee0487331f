"""ExecuTorch: its runtime, and the ETDump that a device writes."""
