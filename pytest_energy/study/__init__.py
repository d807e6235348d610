"""The figures of the study of factorized layers, as sections of the HTML report.

The report finds them through an entry point, and they need no torch. The tests that take the
measurements are in `pytest_energy.suite`.
"""
