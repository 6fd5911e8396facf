"""Compiles the kernels that a spectral search needs last, while another process does the first.

`jit` runs this when it finds the cache empty.
"""

import gc

if __name__ == "__main__":
    gc.disable()  # before numba is imported
    import numpy as np

    from prismd.pipeline.geo import mosaic
    from prismd.pipeline.spectral.methods import match, neighbours

    neighbours.Window(match.RECIPE.steps, 1, match.MEASURED, 1, 1, 1).flush()
    mosaic.Window(0, 0, 1, 1, 1).paint([(np.zeros((2, 1, 2, 2)), np.zeros((1, 1, 1)))], 1, True)
