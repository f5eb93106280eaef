import pytest
from pydantic import ValidationError

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.strict import StrictModel


def test_overrides_are_typed_and_beat_the_file(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("seed: 1\nmodel:\n  dropout: 0.1\n  embedding_dim: 16\n")
    overrides = ["model.dropout=0.3", "model.hidden_dims=[64, 32]", f"seed={2**53 + 1}"]
    settings = Settings.load(file, overrides)
    assert (settings.model.dropout, settings.model.embedding_dim) == (0.3, 16)
    assert (settings.model.hidden_dims, settings.seed) == ([64, 32], 2**53 + 1)
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.dropuot=0.1", "model: unknown key 'dropuot'; the nearest is 'dropout'"),
        ("modle.dropout=0.1", "unknown key 'modle'; the nearest is 'model'"),
        ("model.dropout=2", r"model\.dropout: .*not 2"),
        ("data.window_days=.nan", r"data\.window_days"),
        ("split.method=often", r"split\.method: .*'time'.*not 'often'"),
        ("seed", "write 'seed' as key=value"),
        ("seed=[1", "seed: cannot read the value"),
    ],
)
def test_a_mistake_names_the_setting(override, cause):
    with pytest.raises(TowerlineError, match=cause):
        Settings.load(None, [override])


@pytest.mark.parametrize("content", [None, "seed: [", "- 1"])
def test_a_bad_file_is_named(content, tmp_path):
    file = tmp_path / "mine.yaml"
    if content:
        file.write_text(content)
    with pytest.raises(TowerlineError, match=r"mine\.yaml"):
        Settings.load(file)


def test_settings_cannot_be_changed_in_place():
    with pytest.raises(ValidationError):
        Settings().data.window_days = 3


def test_every_setting_is_described():
    def undescribed(model):
        for name, field in type(model).model_fields.items():
            if isinstance(section := getattr(model, name), StrictModel):
                yield from undescribed(section)
            elif not field.description:
                yield name

    assert list(undescribed(Settings())) == []
