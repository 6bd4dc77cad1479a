"""Python rules run by CPython on numpy arrays: the debugger, and the translator's oracle."""
