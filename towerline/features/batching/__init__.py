"""Training batches. Serving imports nothing from here."""
