"""`sidespin serve`: the champions over HTTP. The server receives uploads, and workers score them."""
