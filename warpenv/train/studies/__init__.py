"""Work on many runs: comparing their curves, playing them against each other, and sweeping settings."""
