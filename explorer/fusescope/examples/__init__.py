"""Programs to explore and to measure."""
