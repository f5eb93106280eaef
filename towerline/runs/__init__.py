"""Run records, where they are stored, and the reports drawn from them."""
