"""The learning algorithms: a file each, read from top to bottom."""
