"""A module for each section, with its `ROWS`."""
