"""Rules that are written in Python: the objects that they see, their translator and their interpreter."""
