"""The systems that Towerline is compared with, each a script run in an environment of its own."""
