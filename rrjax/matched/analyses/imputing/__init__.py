"""Multiple imputation, in NumPy: a table is imputed once, and compiling would cost more than it saved."""
