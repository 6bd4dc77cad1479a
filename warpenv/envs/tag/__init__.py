"""Two games of Tag, with the rules of WarpDrive's (Lan et al., arXiv 2108.13976)."""
