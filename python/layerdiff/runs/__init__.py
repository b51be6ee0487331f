"""Taking samples through the diagnosis, here or on a cluster, and keeping what it finds."""
