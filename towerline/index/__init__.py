"""Top-k inner-product search on arrays. It knows no schema and no user."""
