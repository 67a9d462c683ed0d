"""Formulas as R reads them: syntax -> the algebra of terms -> the values of their variables."""
