"""Benchmarks of Towerline against its peers. Run each as `python -m benchmarks.NAME`."""
