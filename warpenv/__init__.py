"""Multi-agent reinforcement-learning environments that live on the GPU."""
