"""A result's JSON form, as text for people and tools. Reports read nothing else."""
