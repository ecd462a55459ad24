"""The mathematics of a factored kernel, as functions on tensors."""
