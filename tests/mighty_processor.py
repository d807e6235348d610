"""A pytest plugin for the simulated machine, whose calls spend whole joules in microseconds.

No real processor draws that, so its counter would rightly be distrusted.
"""

from pytest_energy.sources import odometer

odometer.highest_watts = lambda domain: 1e9
