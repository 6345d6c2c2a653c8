"""The markup and styles of the explain page: a package, so that wheels include them."""
