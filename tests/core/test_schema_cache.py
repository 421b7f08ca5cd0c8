from openenv.core.env.validation import adapter_for, schema_of
from openenv.core.env_server import Action


def test_a_schema_is_derived_once_and_each_caller_gets_its_own(monkeypatch):
    class Move(Action):
        square: str

    del schema_of(Move)["properties"]["square"]
    monkeypatch.setattr(adapter_for(Move), "json_schema", None)
    assert schema_of(Move) == Move.model_json_schema()
