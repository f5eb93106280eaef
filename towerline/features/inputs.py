"""Whether a schema gives both towers something to read. Needs no TensorFlow."""

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.schema import Schema


def check_towers_have_input(schema: Schema, settings: Settings) -> None:
    model = settings.model
    if not model.use_ids and not schema.item_features:
        raise TowerlineError(
            "model.use_ids is false and the schema has no item features: "
            "the candidate tower would have no input"
        )
    if not (model.embeds_user_ids or model.use_history or schema.user_features):
        raise TowerlineError(
            "the settings turn off user ids and the history, and the schema has no user features: "
            "the query tower would have no input"
        )
