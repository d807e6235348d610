"""Sensors: counters and power samples in, joules out."""
