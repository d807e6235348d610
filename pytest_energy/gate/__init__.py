"""From samples to verdicts. `judge.py` alone gives those, by one rule for each kind of noise."""
