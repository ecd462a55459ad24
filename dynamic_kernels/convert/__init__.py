"""Walking and copying a model: to give it a context, and to fix that context."""
