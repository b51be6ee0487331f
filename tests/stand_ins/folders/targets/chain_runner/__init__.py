"""A toy target that runs .chain files. Its Abs is wrong."""
