"""A git ref made ready to run, and what is done with it: comparison, bisection and blame."""
