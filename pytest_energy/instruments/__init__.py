"""One file or folder for each kind of figure. `protocol` says what they have in common."""
