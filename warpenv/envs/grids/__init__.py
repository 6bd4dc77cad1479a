"""Two cooperative benchmarks on a grid, with their rules in Python."""
