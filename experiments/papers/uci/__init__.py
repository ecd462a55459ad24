"""The contextual-neuron experiment: nested cross-validation and its report."""
