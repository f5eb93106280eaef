"""Reading files, DataFrames and warehouse tables as streams of Arrow tables."""

from towerline.data.sources.source import Chunk, Input, Source

__all__ = ["Chunk", "Input", "Source"]
