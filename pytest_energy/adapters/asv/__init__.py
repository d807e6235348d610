"""Suites that were written for airspeed velocity (asv)."""
