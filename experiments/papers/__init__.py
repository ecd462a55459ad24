"""The two papers' experiments, a folder for each command."""
