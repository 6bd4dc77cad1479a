"""Overcooked (Carroll et al., 2019) and OvercookedV2, as JaxMARL 0.2.0 plays them."""
