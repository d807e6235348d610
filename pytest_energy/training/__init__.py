"""Measuring a model: a recorder for its training loop, and a profile of its layers."""
