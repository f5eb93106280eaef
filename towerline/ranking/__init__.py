"""Orders candidates: the signals, the ranker, and its fitting."""
