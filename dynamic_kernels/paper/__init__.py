"""What only the paper's finite step needs."""
