"""Endpoints on KServe and Vertex AI that run `towerline serve` on a root."""
