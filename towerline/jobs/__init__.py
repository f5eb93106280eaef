"""Jobs that a step starts on its platform: the same command on several nodes."""
