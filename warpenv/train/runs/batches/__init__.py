"""Training many runs at once: those whose shapes agree in one batch, and the others in worker processes."""
