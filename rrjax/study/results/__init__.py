"""A study's results: the measures that score its fits, and the tables that hold them."""
