"""A blamed layer as a small model that fails by itself."""
