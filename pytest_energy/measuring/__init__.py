"""Windows, benchmarks and comparisons. Plain Python: nothing here knows pytest."""
