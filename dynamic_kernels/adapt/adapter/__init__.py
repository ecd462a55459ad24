"""A context for any model: its kernels are steered from outside."""
