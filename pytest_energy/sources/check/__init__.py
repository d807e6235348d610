"""`pytest-energy doctor --check`: record the sensors under known loads, then judge the record."""
