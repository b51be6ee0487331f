"""Files and modules as graphs of the core. Each folder here is one format."""
