"""Writes a recording's episodes as a Minari data set."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openenv._gym_id import ENTRY_POINT, SERVED_ID
from openenv._hints import missing_extra
from openenv.errors import InvalidRequest, Unsupported
from openenv.recording._episodes import Episode, read_episodes

try:
    import gymnasium
    import h5py
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset._storages.hdf5_storage import flatten_dict
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path
except ImportError as error:
    raise Unsupported(missing_extra("A Minari data set", "minari")) from error


def write_minari(
    directory: Path,
    out: Path,
    min_return: float | None,
    *,
    target: str | None = None,
    ignore: Iterable[str] = (),
    token: str | None = None,
) -> int:
    """Write the data set to ``out``, whole or not at all, and return its number of episodes.

    ``target``, ``ignore`` and ``token`` are as for ``replay``.

    Raises:
        InvalidRequest: ``out`` is in use, or no episode is left to write.
        Unsupported: Minari cannot hold the spaces, or the environment has several agents.
        OpenEnvError: The replay differs from the recording.
    """
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise InvalidRequest(f"{out} already exists. Give --out a new folder.")
    dataset_id = _dataset_id(out)
    with contextlib.closing(read_episodes(directory, target, ignore, token)) as recorded:
        kept = (one for one in recorded if min_return is None or one.total >= min_return)
        if (first := next(kept, None)) is None:
            earned = "" if min_return is None else f" and a return of {min_return:g} or more"
            raise InvalidRequest(f"{directory} has no episode with a step{earned}.")
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".minari-", dir=out.parent) as scratch:
                draft = Path(scratch, "draft").absolute()  # Minari fails on a relative path.
                draft.mkdir()
                count = _write(draft / "data", dataset_id, first, kept)
                draft.replace(out)
        except OSError as error:
            raise InvalidRequest(f"Cannot write {out}: {error.strerror or error}.") from None
    return count


def _write(folder: Path, dataset_id: str, first: Episode, rest: Iterator[Episode]) -> int:
    layout, same_settings = first.layout, True
    try:
        # By default Minari stores pictures as JPEG, which would change the observations.
        storage = MinariStorage.new(
            folder, layout.observation_space, layout.action_space, jpeg_encoding=False
        )
    except NotImplementedError as error:
        raise Unsupported(f"Minari cannot hold this environment's spaces: {error}") from None
    for episode in itertools.chain([first], rest):
        if difference := layout.difference(episode.layout):
            raise InvalidRequest(
                f"A data set has one pair of spaces, but episode {episode.number} has {difference}."
            )
        same_settings &= episode.layout.description.settings == layout.description.settings
        storage.update_episodes([_buffer(episode)])
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    if same_settings and first.target is not None:
        keywords = {"target": first.target, **layout.description.settings}
        spec = gymnasium.envs.registration.EnvSpec(SERVED_ID, ENTRY_POINT, kwargs=keywords)
        metadata["env_spec"] = spec.to_json()
    storage.update_metadata(metadata)
    return int(storage.total_episodes)


def _dataset_id(out: Path) -> str:
    """Under Minari's own folder, the path is the id. An id has to end in a version."""
    path, home = out.resolve(), Path(get_dataset_path()).resolve()
    inside = path.is_relative_to(home)
    given = path.relative_to(home).as_posix() if inside else path.name
    name = re.sub(r"[^\w/-]", "_", given)
    name = name if re.search(r"[^/]-v\d+$", name) else f"{name}-v0"
    if inside and not (name == given and DATASET_ID_RE.fullmatch(name)):
        example = name if DATASET_ID_RE.fullmatch(name) else "cartpole/random-v0"
        raise InvalidRequest(
            f"Minari would not list {out}, as {given!r} is no id of a data set. Give --out a "
            f"name such as {home / example}."
        )
    return name


def _options(episode: Episode) -> dict[str, Any] | None:
    """Return the reset options that are set. Minari keeps each as an attribute in HDF5."""
    options = {name: value for name, value in episode.options.items() if value is not None}
    if not options:
        return None
    with h5py.File(io.BytesIO(), "w") as trial:
        for name, value in flatten_dict(options, "options").items():
            try:
                trial.attrs[name] = value
            except (TypeError, ValueError, OSError, RuntimeError):
                raise Unsupported(
                    f"Minari cannot hold the reset option {name.partition('/')[2]} of episode "
                    f"{episode.number}, which is {value!r:.60}. It takes text, numbers, "
                    "arrays of up to 64 KB, and dicts of them."
                ) from None
    return options


def _buffer(episode: Episode) -> EpisodeBuffer:
    seen, steps = episode.transitions, episode.transitions[1:]
    truncations = [one.truncated for one in steps]
    truncations[-1] |= not steps[-1].terminated  # The recording may stop before the episode does.
    return EpisodeBuffer(
        seed=episode.seed,
        options=_options(episode),
        observations=_columns(episode.layout.observation_space, [one.observation for one in seen]),
        actions=_columns(episode.layout.action_space, episode.actions),
        rewards=[one.reward for one in steps],
        terminations=[one.terminated for one in steps],
        truncations=truncations,
        infos=_info_columns([one.info for one in seen]),
    )


def _columns(space: gymnasium.Space[Any], members: Sequence[Any]) -> Any:
    """Turn a list of members into the space's own structure, with time as the first axis."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _columns(part, [one[key] for one in members]) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_columns(part, [one[at] for one in members]) for at, part in enumerate(space))
    if isinstance(space, gymnasium.spaces.Text):
        return list(members)
    return np.array(members, space.dtype)


def _info_columns(infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Keep the keys that hold numbers of one shape, at the reset and at every step."""
    columns = {}
    for key in infos[0]:
        with contextlib.suppress(KeyError, ValueError):
            column = np.array([info[key] for info in infos])
            if column.dtype.kind in "biuf" and column.size and key.isidentifier():
                columns[key] = column
    return columns
