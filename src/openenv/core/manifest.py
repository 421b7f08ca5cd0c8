"""Reads ``openenv.yaml``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import yaml

MANIFEST_NAME = "openenv.yaml"


@dataclass(frozen=True)
class Manifest:
    name: str
    app: str = "server.app:app"
    port: int = 8000


def load_manifest(folder: Path) -> Manifest:
    fields = yaml.safe_load((folder / MANIFEST_NAME).read_bytes())
    return Manifest(fields["name"], fields.get("app", Manifest.app), int(fields.get("port", 8000)))
