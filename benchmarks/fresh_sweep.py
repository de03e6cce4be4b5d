"""`pycutlass bench --suite sweep` on other draws, which no kernel or constant was chosen for.

python -m benchmarks.fresh_sweep SEED [FLAG...]
"""

import sys

from pycutlass.bench.scientific_suites import sweep
from pycutlass.bench.suites import SUITES
from pycutlass.commands.main import main

if __name__ == "__main__":
    SUITES["sweep"] = sweep(int(sys.argv[1]))
    main(["bench", "--suite", "sweep", "--peers", "pytorch", *sys.argv[2:]])
