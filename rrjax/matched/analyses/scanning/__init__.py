"""One adjusted model for each of many exposures."""
