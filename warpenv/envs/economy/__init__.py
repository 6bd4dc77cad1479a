"""The AI Economist's Gather-Trade-Build: its rules by job, its policies, and its report."""
