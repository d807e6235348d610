"""Verdicts: one rule for each kind of noise, budgets, and what they mean for the exit code."""
