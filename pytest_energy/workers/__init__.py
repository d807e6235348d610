"""Running tests in fresh processes: of the working tree, and of a git ref beside it."""
