"""The tests, in folders that mirror the source. Those here are of the project as a whole."""
