"""Computing on a GPU safely: whether there is a working one, and the fast paths that check themselves."""
