"""Keeps credentials, and the results of runs, out of images and Spaces."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from openenv.core._util.text_files import decode_unicode
from openenv.core.containers.images.project import NEVER_PUBLISHED, require_empty
from openenv.errors import InvalidRequest

_SEARCHED_BYTES = 16 << 20
_MOST_NAMED = 20
_CREDENTIALS_FILE = re.compile(
    r"""(.*/)?(
        id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [._]netrc | \.(git-credentials|pgpass|pypirc|s3cfg)
        | \.\w+_history | kubeconfig | kaggle\.json | client_secrets?[^/]*\.json
        | ([^/]*[._-])?credentials\.(json|csv|toml|ya?ml) | \.?secrets\.(json|toml|ya?ml)
        | [^/]*\.(p12|pfx|ppk|jks|keytab|tfstate) | \.docker/config\.json
        | \.(aws|azure|gnupg|huggingface|kube|ssh|config/gcloud|config/gh)/.*
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Each begins with fixed text, which makes its search fast.
_SECRETS = [
    (kind, re.compile(pattern, re.ASCII))
    for kind, pattern in [
        ("a private key", r"PRIVATE KEY( BLOCK)?-----(?s:.){0,200}?[A-Za-z0-9+/]{40}"),
        ("an AWS key", r"AKIA(?<!\w{5})[A-Z2-7]{16}\b(?<!EXAMPLE)"),
        ("a Hugging Face token", r"hf_(?<!\w{4})[A-Za-z]{34}\b"),
        ("a GitHub token", r"gh(?<!\w{3})[opsu]_[A-Za-z0-9]{36}\b"),
        ("a GitHub token", r"github_pat_\w{82}\b"),
        ("a GitLab token", r"glpat-[\w-]{20,}"),
        ("a model's API key", r"sk-(?<!\w...)((ant|proj|or|svcacct)-[\w-]{40,}|[^\W_]{32,})"),
        ("a model's API key", r"gsk_(?<!\w{5})[A-Za-z0-9]{52}\b"),
        ("a Google API key", r"AIza(?<![\w-]{5})[\w-]{35}(?![\w-])"),
        ("a Slack token", r"xox[abp]-\d+-[\w-]{20,}"),
        ("a PyPI token", r"pypi-AgE[\w-]{50,}"),
        ("an npm token", r"_authToken\s*=\s*[\w-]{20,}"),
    ]
]
# Only where installers read it. In code and data, such an address is mostly an example.
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:(?![$<{])[^\s/@]+@")
_INSTALLERS_FILE = re.compile(
    r"(.*requirements.*|constraints.*)\.(txt|in)|(pyproject|uv)\.toml|.*\.lock|pip\.(conf|ini)"
    r"|Dockerfile.*|\.(npmrc|condarc|gitmodules)"
)
# In a notebook or a log, a line end or a colour before a token ends in a letter.
_ESCAPE = re.compile(r"\\[nrt]|(\\u001b|\x1b)\[[\d;]*m")
_SECRET_ARGUMENT = re.compile(
    r"(.*_)?(TOKEN|SECRET|PASSWORD|(API|ACCESS|PRIVATE|SECRET)_?KEY)", re.I
)
_RUN_FILES = ("rollouts.jsonl", "events.out.tfevents.*")
#: A folder that has all the files of one of these is an evaluation's, a recording's or W&B's.
_RUN_FOLDERS = (("evaluation.json", "rollouts.jsonl"), ("recording.json",), ("*run-*/*.wandb",))
#: How a report or a comparison starts, and how an evaluation's rows do, under any name.
_RUN_START = re.compile(
    rb'<!doctype html>\s*<html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security'
    rb"""-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
    rb'|\{"task": \d+, "rollout": \d+, '
)
#: The columns in which the exports for SFT, DPO and GRPO hold messages.
_CONVERSATIONS = ("messages", "chosen", "prompt")


@contextlib.contextmanager
def kept_if_clean(destination: Path) -> Iterator[None]:
    """Empty ``destination`` again if its context is refused, as that holds the secret."""
    require_empty(destination)
    try:
        yield
    except InvalidRequest:
        for path in list(destination.glob("*")):
            _remove(path)
        raise


def screen(context: Path, allowed: Collection[str], log: Callable[[str], object]) -> None:
    """Remove the runs from ``context``, and refuse it if it holds a credential or an export.

    ``allowed`` are paths in it, of files or folders, that go as they are.
    """
    exempt = {PurePosixPath(one) for one in allowed}
    found = []

    def visit(folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            name = PurePosixPath(path.relative_to(context).as_posix())
            if name in exempt or path.is_symlink():  # A link takes nothing of its goal along.
                continue
            what = "the result of a run" if _is_run(path) else ""
            what = what or "for this machine alone" * bool(NEVER_PUBLISHED.fullmatch(path.name))
            if what and not any(name in one.parents for one in exempt):
                log(f"Left out {_shown(name)}, which is {what}. --allow would keep it.")
                _remove(path)
            elif path.is_dir():
                visit(path)
            elif kind := _private_in(path, name):
                found.append(f"  {_shown(name)}: {kind}")

    visit(context)
    if found:
        more = [f"  and {len(found) - _MOST_NAMED:,} more"] * (len(found) > _MOST_NAMED)
        raise InvalidRequest(
            "\n".join(
                ["Nothing was built or sent, as these look private:", *found[:_MOST_NAMED], *more]
            )
            + "\nTake each out, or list it in .dockerignore. If it may go, add --allow PATH."
        )


def screen_arguments(build_args: Mapping[str, str], allowed: Collection[str]) -> None:
    """Refuse a secret among them, since an image's history shows their values."""
    for name, value in build_args.items():
        secret = _SECRET_ARGUMENT.fullmatch(name) or _secret_in(value, urls=True)
        if secret and value and name not in allowed:
            raise InvalidRequest(
                f"Nothing was built, as --build-arg {name} looks secret, and whoever pulls an "
                f"image can read its arguments. If it is no secret, add --allow {name}."
            )


def _shown(name: PurePosixPath) -> str:
    return str(name) if str(name).isprintable() else ascii(str(name))


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _is_run(path: Path) -> bool:
    if not path.is_dir():
        with path.open("rb") as file:
            return any(map(path.match, _RUN_FILES)) or bool(_RUN_START.match(file.read(512)))
    marked = any(all(any(path.glob(one)) for one in files) for files in _RUN_FOLDERS)
    return marked and not any(path.glob("*.py"))


def _private_in(path: Path, name: PurePosixPath) -> str | None:
    if _CREDENTIALS_FILE.fullmatch(str(name)):
        return "credentials are kept under that name"
    with path.open("rb") as file:
        text = decode_unicode(file.read(_SEARCHED_BYTES))
    if secret := _secret_in(text, urls=bool(_INSTALLERS_FILE.fullmatch(path.name))):
        return secret
    # An environment's own tasks may have this form too, so it is not left out unasked.
    return "conversations, as `openenv export` writes them" if _is_export(text) else None


def _is_export(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(text.lstrip().partition("\n")[0]), dict):
            columns = (one for one in map(row.get, _CONVERSATIONS) if isinstance(one, list))
            return any(isinstance(turn, dict) and "role" in turn for one in columns for turn in one)
    return False


def _secret_in(text: str, urls: bool) -> str | None:
    text = _ESCAPE.sub(" ", text)
    for kind, pattern in [*_SECRETS, *[("a password in a URL", _PASSWORD_IN_URL)] * urls]:
        for found in pattern.finditer(text):
            if "xxxxxxxx" not in found[0].lower():  # A manual's placeholder.
                line = text.count("\n", 0, found.start()) + 1
                return f"{kind}, at line {line:,}"
    return None
