"""Tapping inside If, Loop and Scan: the target keeps a log, and the path that it took is unrolled."""
