"""Clocks, threads and files that the code under test cannot patch."""
