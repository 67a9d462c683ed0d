"""From the user's table to checked arrays, with their names kept beside them."""
