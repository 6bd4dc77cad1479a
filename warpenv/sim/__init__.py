"""The simulator that users call: steps, actions, live settings and snapshots."""
