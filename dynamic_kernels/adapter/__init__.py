"""The adapter, which steers a trained model without changing it."""
