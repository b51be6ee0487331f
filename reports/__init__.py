"""A result's JSON form, as text for people and tools. Reports read nothing else.

They know no runtime. The caller adds the key `runtimes`, which says what versions the result holds.
"""
