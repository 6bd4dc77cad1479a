"""`self`, groups, agents, writers and random draws as Python rules see them, compiled or interpreted."""
