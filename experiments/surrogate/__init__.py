"""The command that fits a surrogate to result files, reports on it and predicts."""
