"""The messages of proto/, as `make generate` writes them."""
