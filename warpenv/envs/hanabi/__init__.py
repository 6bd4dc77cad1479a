"""The card game Hanabi."""
