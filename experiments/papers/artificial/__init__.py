"""The artificial experiment (Tables 1 to 3)."""
