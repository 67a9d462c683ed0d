"""Plain NumPy and SciPy versions, written to be read. They share no numerical code with the rest."""
