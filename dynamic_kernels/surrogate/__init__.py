"""`Surrogate`: a blend of dynamic networks and Gaussian processes, validated on its own runs."""
