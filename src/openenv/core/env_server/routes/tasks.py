"""OpenEnv's task API, for an environment that holds a data set of tasks."""

from __future__ import annotations

from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError

from openenv.core.env.validation import refusal
from openenv.core.env_server.responses import json_response, read_object
from openenv.core.env_server.routes.copying import copy_routes
from openenv.core.env_server.runtime import Runtime
from openenv.core.worker.session.tasks import NO_SUCH_TASK
from openenv.errors import OpenEnvError

_SPLIT_TYPES = ("train", "validation", "test")


class _Split(BaseModel):
    model_config = ConfigDict(extra="forbid")

    split: str


class _Index(_Split):
    index: int


class _Range(_Split):
    start: int | None = None
    stop: int | None = None


BodyT = TypeVar("BodyT", bound=_Split)


def _described(split: Any) -> Any:
    if isinstance(split, dict):
        return split
    return {"name": str(split), "type": split if split in _SPLIT_TYPES else "validation"}


def task_router(runtime: Runtime) -> APIRouter:
    name = runtime.definition.name
    routes = APIRouter()

    async def ask(method: str, *arguments: Any) -> Any:
        try:
            return await runtime.ask("tasks", [method, *arguments])
        except OpenEnvError as error:
            if error.code == NO_SUCH_TASK:
                raise HTTPException(400, str(error)) from None
            raise

    async def read(request: Request, model: type[BodyT]) -> BodyT:
        try:
            return model(**await read_object(request, runtime.config.max_message_bytes))
        except ValidationError as error:
            raise refusal("request", error) from None

    @routes.get("/splits")
    async def splits() -> Response:
        """The name and type of each split."""
        return json_response([_described(split) for split in await ask("list_splits")])

    @routes.post("/tasks")
    async def tasks(request: Request) -> Response:
        """Every task of `split`."""
        body = await read(request, _Split)
        return json_response({"tasks": await ask("list_tasks", body.split), "env_name": name})

    @routes.post("/num_tasks")
    async def num_tasks(request: Request) -> Response:
        """How many tasks `split` has."""
        body = await read(request, _Split)
        return json_response({"num_tasks": await ask("num_tasks", body.split)})

    @routes.post("/task")
    async def task(request: Request) -> Response:
        """The task at `index` of `split`."""
        body = await read(request, _Index)
        return json_response({"task": await ask("get_task", body.split, body.index)})

    @routes.post("/task_range")
    async def task_range(request: Request) -> Response:
        """The tasks of `split` from `start` up to `stop`."""
        body = await read(request, _Range)
        found = await ask("get_task_range", body.split, body.start, body.stop)
        return json_response({"tasks": found})

    router = APIRouter(tags=["tasks"])

    @router.get("/list_environments")
    async def list_environments() -> Response:
        """This server's one environment. Its task routes are under its name."""
        return json_response([name])

    # The name is spelled out, since a wildcard would hide an author's own /api/tasks.
    shown = hasattr(runtime.definition.factory, "list_splits")
    for spelling in dict.fromkeys([name, name.lower()]):
        if segment := spelling.strip("/").replace("{", "").replace("}", ""):
            copy_routes(routes, router, f"/{segment}", shown and spelling == name)
    return router
