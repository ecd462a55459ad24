"""Networks that stand in for a simulation, for parameters and times that they never saw."""
