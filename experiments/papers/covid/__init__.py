"""Forecast each Indian state's growth in COVID-19 cases (Tables 4 and 5)."""
