"""A quarter of unattended daily runs on the generated shop."""
