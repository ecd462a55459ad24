"""Classify photos, with their tags as the context (Tables 6 to 9)."""
