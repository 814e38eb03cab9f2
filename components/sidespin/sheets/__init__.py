"""Label sheets, read as people save them."""
