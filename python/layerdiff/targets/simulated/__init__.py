"""The core's interpreter, exact or rounding to a narrower format."""
