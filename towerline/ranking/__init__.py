"""Orders candidates: the first stage's weights, the second stage's trees, and their fitting."""
