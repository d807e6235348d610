"""Energy by call stack, and its flame graph and files."""
