"""Erasing users from everything under a root, and keeping them out of later runs."""
