"""Partial factor regression."""
