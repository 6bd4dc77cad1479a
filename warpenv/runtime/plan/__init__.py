"""Where a simulator's arrays lie, and which threads work on them."""
