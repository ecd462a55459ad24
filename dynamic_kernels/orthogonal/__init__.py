"""Keeping the factors orthonormal. The layers know nothing of it but the constraint."""

from . import hooks as hooks
