"""The tables of a paper, and the files that journals take."""
