"""Conversion between models of stock Keras layers and models of dynamic ones."""
