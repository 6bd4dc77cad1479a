"""Compiling and launching a kernel, on a CPU or a GPU."""
