"""The algorithms that the suite measures, usable as libraries. They need the `tensor` extra."""
