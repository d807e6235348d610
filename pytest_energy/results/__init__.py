"""Records, the machines they were made on, and the files that hold them."""
