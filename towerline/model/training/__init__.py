"""Trains a TwoTowerModel."""
