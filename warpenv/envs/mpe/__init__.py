"""The multi-agent particle environments (Lowe et al., 2017; Mordatch and Abbeel, 2018), as in mpe2."""
