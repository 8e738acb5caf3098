"""The suites. Each module's `measure(settings)` gives a list of tables."""
