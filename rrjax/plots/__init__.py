"""Figures. Every function returns a Matplotlib figure."""
