"""Routes to Gaussian draws of the unknowns: one module or package each."""
