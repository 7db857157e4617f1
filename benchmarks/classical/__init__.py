"""Plants as control engineers write them, each with a classical controller tuned on its cost."""

import os

# These benchmarks report CPU time on one core, which idle BLAS threads would inflate. The variables
# take effect only if they are set before NumPy is imported.
for _library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")
