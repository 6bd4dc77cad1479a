"""Finds the usual mistakes in an environment."""
