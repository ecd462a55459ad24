"""Tables, intervals and plots, written to `report.md` and to the terminal."""
