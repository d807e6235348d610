"""Verdicts: budgets, and comparisons of new figures with old ones."""
