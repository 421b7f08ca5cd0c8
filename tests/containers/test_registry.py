"""``openenv push --registry``, against a real registry."""

import os
import shutil

from openenv.core import GenericEnvClient
from tests.containers import engines
from tests.providers.support import openenv, write_files


def test_a_pushed_image_is_pulled_by_the_provider(their_project, tmp_path):
    engines.require("registry")
    project = shutil.copytree(their_project, tmp_path / "their_env")
    secrets = {".env": "", ".env.local": "", "notes/private.txt": ""}
    write_files(project, {**secrets, ".gitignore": "notes/\n"})
    push = ["push", project, "--build-arg", f"BASE_IMAGE={engines.BASE_IMAGE}", "--registry"]
    registry = os.environ["OPENENV_TEST_REGISTRY"]
    image = openenv(*push, f"{registry}/lab").stdout.split()[-1]
    assert image == f"{registry}/lab/their-env:latest"

    images = engines.docker().images
    built = images.get(image).id
    images.remove(image)
    assert built not in [one.id for one in images.list(all=True)]
    with GenericEnvClient.from_docker_image(image).sync() as env:
        env.reset()
        assert env.step({"message": "hello"}).observation["echoed_message"] == "hello"
    assert images.get(image).id == built
    inside = engines.docker().containers.run(image, ["find", "/app/env"], remove=True).decode()
    assert "/app/env/openenv.yaml" in inside
    assert not [name for name in secrets if f"/app/env/{name}" in inside]
