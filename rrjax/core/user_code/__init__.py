"""How the code of users' designs, methods and priors is read, so that no edit is missed."""
