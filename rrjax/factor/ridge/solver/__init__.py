"""How a partial factor ridge is fitted, in code that runs on NumPy's arrays and on JAX's."""
