"""From a declaration to a running kernel: layout, generated header, compile cache, data and back ends."""
