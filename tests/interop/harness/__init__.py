"""Starts the programs that the tests use."""
