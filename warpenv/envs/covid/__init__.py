"""COVID-19 and the US economy: 51 states choose their stringency, and a federal planner the subsidies."""
