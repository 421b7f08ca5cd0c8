"""An environment whose action is a few lines of Python, so that each test says what it holds."""

import mmap
import os
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.sandbox import workspace

TARGET = "tests.copying.scripted:app"
NATIVE_THREAD = """
import ctypes
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
"""
_MODULES = (mmap, os, sqlite3, subprocess, tempfile, time)


class Script(Action):
    code: str = ""


class Outcome(Observation):
    out: Any = None


class ScriptedEnvironment(Environment):
    """Runs each action in one namespace, and observes what it leaves in ``out``."""

    def __init__(self):
        self.names = {module.__name__: module for module in _MODULES}
        self.names |= {"Path": Path, "workspace": workspace, "self": self}

    def reset(self, seed=None):
        return Outcome()

    def step(self, action):
        exec(action.code, self.names)
        return Outcome(out=self.names.pop("out", None))

    @property
    def state(self):
        return State()


def run(client, code):
    return client.step({"code": code}).observation["out"]


def serving_after(code, folder, variables=None):
    """Run a server in ``folder``, whose module, ``imported``, first runs ``code``."""
    from tests.support.servers import ROOT, running_server

    ending = """
from tests.copying.scripted import Outcome, Script, ScriptedEnvironment, create_app
app = create_app(ScriptedEnvironment, Script, Outcome)
"""
    (folder / "imported.py").write_text(code + ending)
    variables = {"PYTHONPATH": str(ROOT), **(variables or {})}
    return running_server("imported:app", cwd=folder, env=variables)


app = create_app(ScriptedEnvironment, Script, Outcome, "scripted")
