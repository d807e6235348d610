"""Benchmarks of tensor workloads. Run them with `pytest --energy --pyargs pytest_energy.suite`."""
