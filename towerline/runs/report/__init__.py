"""A run record as HTML and as Markdown."""
