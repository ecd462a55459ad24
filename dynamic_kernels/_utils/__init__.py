"""Checks, tensor helpers and type names that the whole package uses."""
