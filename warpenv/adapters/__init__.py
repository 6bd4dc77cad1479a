"""A Simulator behind other libraries' interfaces."""
