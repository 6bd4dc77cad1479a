"""SMAX: battles between two small armies, after the StarCraft Multi-Agent Challenge."""
