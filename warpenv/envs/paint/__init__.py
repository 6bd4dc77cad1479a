"""ByteFight's "Paint": the game, its match logs and their tokens."""
