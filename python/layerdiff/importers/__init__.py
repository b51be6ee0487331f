"""Models of other frameworks, as graphs of the core."""
