"""What a fit that is pooled over imputed copies adds to the others."""
