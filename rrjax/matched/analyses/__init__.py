"""What users do with matched data: fit, compare, test and cross-validate."""
