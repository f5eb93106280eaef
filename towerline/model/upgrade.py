"""Saves a Recommender again in today's format: `python -m towerline.model.upgrade OLD NEW`."""

import sys

from towerline.model.recommender import Recommender

if __name__ == "__main__":
    Recommender.load(sys.argv[1]).save(sys.argv[2])
