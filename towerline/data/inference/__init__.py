"""Proposing a schema from the files themselves."""

from towerline.data.inference.features import Choice
from towerline.data.inference.proposal import Proposal, infer_schema
from towerline.data.inference.roles import Roles

__all__ = ["Choice", "Proposal", "Roles", "infer_schema"]
