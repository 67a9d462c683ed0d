"""The conditional likelihood of each kind of set, and Newton's method."""
