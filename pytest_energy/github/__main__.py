"""One step of the action: ``action.yml`` runs this file by its path, with the step's name.

That is the action's own copy of the package, whatever version the project has installed, and it
needs neither the current folder nor site-packages to be found.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(here.parents[1]), *(p for p in sys.path if Path(p).resolve() != here)]

    from pytest_energy.github.action import run_step

    sys.exit(run_step(sys.argv[1]))
