"""The `contextual` suite: one layer's speed, and accuracy against time for whole networks."""
