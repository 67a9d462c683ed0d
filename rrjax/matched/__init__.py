"""Conditional logistic regression for matched case-control studies."""
