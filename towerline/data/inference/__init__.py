"""Schema inference, for `towerline init`."""

from towerline.data.inference.features import ColumnChoice
from towerline.data.inference.proposal import Proposal, infer_schema
from towerline.data.inference.roles import Roles

__all__ = ["ColumnChoice", "Proposal", "Roles", "infer_schema"]
