"""Forward operators, and the structured matrices that solvers recognise."""
