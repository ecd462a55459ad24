"""Keeping the factors orthonormal."""
