"""The parts of `dynamic-kernels compare`. Only `prediction.predict` is public."""
