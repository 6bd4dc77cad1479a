"""From a declaration to the C++ text that a compiler is given."""
