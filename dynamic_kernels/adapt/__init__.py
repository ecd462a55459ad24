"""Giving a trained model a context, and taking the context out again."""
