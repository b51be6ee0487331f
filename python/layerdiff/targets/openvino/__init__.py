"""OpenVINO, on any of its devices."""
