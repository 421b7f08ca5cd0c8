"""Another library's environment, with checkpoints that are exact or refused."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from . import replay
from .errors import HOW_TO_SAVE, Diverged, Refused, Unknown, Unsaved
from .replay import Stretch, checksum, first_difference
from .saver import VERSION, Saver, for_a_client, may_set, shared_by
from .shared import Shared

_LATE = "it was made after the start, so calls are kept only from the next reset"
_OWN_CALLS = ("reset", "step", "render", "observe")


class SavedEnv:
    """Builds an environment with Gymnasium's or PettingZoo's interface, and saves and loads it.

    Call ``reset``, ``step`` and ``render`` here, and not on ``env``. Native state that has no way
    to be saved is rebuilt by replaying those calls, and only then are they noted.

    Args:
        build: Takes settings, and returns a new environment. It must raise if they are not
            allowed, since those of a checkpoint come from a client.
        shared: What ``shared_by`` returned, if there are factories that ``build`` does not name.
    """

    def __init__(
        self, build: Callable[[dict[str, Any]], Any], shared: Shared | None = None
    ) -> None:
        self._build, self._shared = build, shared or shared_by(build)
        self.env: Any = None
        #: Those with which ``env`` was built, or None before that.
        self.settings: dict[str, Any] | None = None
        #: The environment's own method, unless calls are being noted.
        self.step: Callable[..., Any]
        self._stretches: list[Stretch] = []
        self._replays = self._played = False
        #: Whether two replays have been seen to have one future.
        self._repeats = False
        #: Why the calls that are kept do not lead to the present.
        self._gap = ""
        #: The attributes that clients have set or called.
        self._used: set[str] = set()

    @property
    def replays(self) -> bool:
        """Whether the environment is known to hold state that only a replay can rebuild."""
        return self._replays

    def configure(self, settings: dict[str, Any]) -> bool:
        """Build the environment anew, unless it has these settings. Return whether it was."""
        if self.settings is not None and _describe(settings) == _describe(self.settings):
            return False
        env = self._build(settings)
        # Gymnasium makes it on first use, from entropy that no checkpoint would hold.
        getattr(getattr(env, "unwrapped", None), "np_random", None)
        close_spare(self)
        self.env, self.settings, self._saver = env, dict(settings), Saver(env, self._shared)
        self._played, self._gap, self._used, self._stretches = False, "", set(), []
        self._repeats = False
        self._set_replays(bool(self._saver.opaque))
        if self._replays:
            self._begin()
        return True

    def reset(self, **arguments: Any) -> Any:
        """Start an episode."""
        if self._played and not self._replays:
            return self.env.reset(**arguments)
        first, self._played = not self._played, True
        if not first or not (self._stretches or self._saver.has_simulator):
            self._begin(first)
        result = self._noted("reset", **arguments)
        if first and not self._replays:  # Some make their simulator only now.
            self._set_replays(bool(self._saver.natives()))
            self._gap = self._gap or ("" if self._stretches else _LATE)
        return result

    def render(self) -> Any:
        """Return what the environment draws."""
        return self.call("render")

    def call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the environment's own methods, which may change it."""
        if self._replays:
            return self._noted(name, *arguments, **keywords)
        return getattr(self.env, name)(*arguments, **keywords)

    def use(self, verb: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """``set`` or ``call`` an attribute for a client, through Gymnasium's wrappers."""
        self._used.add(name)
        if self._replays:
            return self._noted(f"{verb} {name}", *arguments, **keywords)
        return self._method(f"{verb} {name}")(*arguments, **keywords)

    def close(self) -> None:
        """Close the environment, if there is one."""
        if self.env is not None:
            self.env.close()

    def export_state(self) -> dict[str, Any]:
        """Return all of its state as data.

        Raises:
            Unsaved: It could not be loaded exactly.
        """
        saved: dict[str, Any] = {
            "version": VERSION,
            "settings": self.settings,
            "used": sorted(self._used),
        }
        if self.settings is None:
            return saved
        state = self._saver.save(partly=True)
        if not self._saver.opaque:
            return {**saved, "played": self._played, "state": state}
        native = self._saver.complaint
        if not self._replays:
            self._set_replays(True)
            self._stretches, self._gap = [], _LATE
        self._drop_stretches(self._saver.opaque)
        if self._gap:
            raise Unsaved(f"{native}. It cannot be replayed: {self._gap}. {HOW_TO_SAVE}")
        saved["start"], saved["first"] = self._stretches[0].start, self._stretches[0].first
        saved["calls"] = [call for one in self._stretches for call in one.calls]
        saved["checksums"] = [total for one in self._stretches for total in one.checksums]
        try:
            future = self._prove(saved, state)
            if not self._repeats and future != self._prove(saved, state):
                raise Diverged("two replays went on differently from there")
            self._repeats = True
        except (Diverged, Refused) as error:
            raise Unsaved(
                f"{native}. A replay of its calls failed: {error}. {HOW_TO_SAVE}"
            ) from None
        return saved

    def import_state(self, saved: dict[str, Any]) -> None:
        """Become what ``export_state`` returned. If this raises, nothing has changed.

        Raises:
            Refused: The state is another environment's, or asks for more than it may.
            Diverged: Its replay went differently here.
        """
        if saved.get("version") != VERSION:
            raise Refused(f"it is in version {saved.get('version')!r}, and not {VERSION}")
        for name in saved["used"]:
            _check_exposed(name)
        alike = self.settings is not None and _describe(saved["settings"]) == _describe(
            self.settings
        )
        if alike and "state" in saved and not self._replays:
            with contextlib.suppress(Unknown):
                self._load(saved)
                return
        with contextlib.ExitStack() as stack:
            keep = (
                stack.enter_context(self._saver.undisturbed())
                if self.env is not None
                else lambda: None
            )
            twin = self._twin(saved)
            try:
                twin._fill(saved)
            except BaseException:
                close_spare(twin)
                raise
            keep()
        with contextlib.suppress(Exception):  # The new one is whole, whatever the old one does.
            close_spare(self)
        vars(self).update(vars(twin))
        if self.env is not None:
            self._set_replays(self._replays)

    def _twin(self, saved: dict[str, Any]) -> SavedEnv:
        twin = SavedEnv(self._build, self._shared)
        if saved["settings"] is not None:
            twin.configure(saved["settings"])
        return twin

    def _fill(self, saved: dict[str, Any]) -> None:
        if "calls" in saved:
            self._replay(saved)
        elif "state" in saved:
            try:
                self._load(saved)
            except Unknown:  # Some environments import their parts only in a reset.
                self.env.reset()
                self._load(saved)

    def _load(self, saved: dict[str, Any]) -> None:
        self._saver.load(saved["state"])
        self._used, self._played = set(saved["used"]), bool(saved["played"])
        self._stretches = []
        self._set_replays(False)

    # Replaying

    def _set_replays(self, replays: bool) -> None:
        self._replays = replays
        self.step = functools.partial(self._noted, "step") if replays else self.env.step
        if not replays:
            self._stretches = []

    def _begin(self, first: bool = True) -> None:
        """Start a stretch of calls. A later one may turn out to decide all by itself."""
        try:
            with for_a_client(None):
                start = self._saver.save(partly=True, judged=False)
        except Exception as error:
            self._stretches, self._gap = [], f"as its episode began, {str(error).rstrip('.')}"
            return
        natives = self._saver.opaque
        self._drop_stretches(natives)
        self._stretches.append(Stretch(start, natives, first))
        if len(self._stretches) > 2:  # Only the oldest and the latest can be where a replay starts.
            oldest, middle = self._stretches[0], self._stretches.pop(1)
            oldest.calls += middle.calls
            oldest.checksums += middle.checksums
            oldest.size += middle.size

    def _drop_stretches(self, natives: list[Any]) -> None:
        """Forget the calls before the latest reset, if that replaced every native object."""
        if self._stretches:
            latest, now = self._stretches[-1], set(map(id, natives))
            if latest.first or now.isdisjoint(map(id, latest.natives)):
                self._stretches, self._gap = [latest], ""

    def _method(self, name: str) -> Any:
        verb, _, attribute = name.partition(" ")
        if verb == "set":
            return functools.partial(self.env.set_wrapper_attr, attribute)
        return self.env.get_wrapper_attr(attribute) if attribute else getattr(self.env, name)

    def _noted(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        stretches = self._stretches
        if not stretches:
            return self._method(name)(*arguments, **keywords)
        latest = stretches[-1]
        latest.add(name, arguments, keywords)
        latest.checksums.append(_FAILED)
        try:
            result = self._method(name)(*arguments, **keywords)
            latest.checksums[-1] = _shown(name, result)
            return result
        finally:
            self._keep_within_limits()

    def _keep_within_limits(self) -> None:
        oldest, latest = self._stretches[0], self._stretches[-1]
        if oldest is not latest and (
            oldest.size + latest.size > replay.MAX_BYTES
            or len(oldest.calls) + len(latest.calls) > replay.MAX_CALLS_ACROSS_EPISODES
        ):
            self._stretches = [latest]
            self._gap = (
                "it outlives resets, so a replay must run through every episode, and those are "
                f"past {replay.MAX_CALLS_ACROSS_EPISODES:,} calls or {replay.MAX_BYTES >> 20} MiB"
            )
        if latest.size > replay.MAX_BYTES:
            self._stretches = []
            self._gap = f"the calls of its episode are past {replay.MAX_BYTES >> 20} MiB"

    def _prove(self, saved: dict[str, Any], state: dict[str, Any]) -> list[int]:
        """Replay in another instance. The first time, play on, to bring out what has not shown."""
        with self._saver.undisturbed(), contextlib.ExitStack() as stack:
            stack.callback(close_spare, twin := self._twin(saved))
            twin._replay(saved)
            if path := first_difference(state["nodes"], twin._saver.save(partly=True)["nodes"]):
                raise Diverged(f"it left another value in {path}")
            return [] if self._repeats else _play_on(twin.env, saved["calls"])

    def _replay(self, saved: dict[str, Any]) -> None:
        """Make the saved calls in this new instance."""
        calls, checksums, step = saved["calls"], saved["checksums"], 0
        if len(calls) != len(checksums):
            raise Refused("its checksums are not as many as its calls")
        if not saved["first"]:
            self.env.reset(seed=0)  # The saved reset found an earlier episode's objects to clear.
        self._saver.load(saved["start"])
        self._set_replays(True)
        self._played, self._used = not saved["first"], set(saved["used"])
        self._stretches = [Stretch(saved["start"], [], bool(saved["first"]))]
        for at, ((name, arguments, keywords), wanted) in enumerate(zip(calls, checksums)):
            if name not in _OWN_CALLS:
                _check_exposed(name.partition(" ")[2] or "_")
            step = 0 if name == "reset" else step + (name == "step")
            space: Any = getattr(self.env, "action_space", None)
            if name == "step" and type(space).__name__ == "Discrete" and arguments[0] not in space:
                raise Refused(f"its step {step} has an action that is not in the space")
            if name == "reset":
                if self._played and at:
                    self._begin(first=False)
                self._played = True
            try:
                got = _shown(name, self._noted(name, *arguments, **keywords or {}))
            except Exception:
                got = _FAILED
            if got != wanted:
                what = f"step {step}" if name == "step" else f"its {name} after step {step}"
                raise Diverged(
                    f"{'its reset' if name == 'reset' else what} gave another result", step
                )


def close_spare(env: Any) -> None:
    """Close an instance, but not pygame, whose fonts and display another still uses."""
    with contextlib.ExitStack() as stack:
        for name in ("pygame", "pygame.display", "pygame.font", "pygame.freetype"):
            if (module := sys.modules.get(name)) is not None:
                stack.callback(setattr, module, "quit", module.quit)
                vars(module)["quit"] = lambda: None
        env.close()


_FAILED = -1
#: How many steps two replays are compared for, beyond the saved moment.
_AHEAD = 300


def _play_on(env: Any, calls: list[list[Any]]) -> list[int]:
    actions = [copy.deepcopy(arguments) for name, arguments, _ in calls[-_AHEAD:] if name == "step"]
    shown = []
    with contextlib.suppress(Exception):  # An action may be illegal by now.
        space = copy.deepcopy(env.action_space) if not actions else None
        if space is not None:
            space.seed(0)
            actions = [[space.sample()] for _ in range(_AHEAD)]
        for arguments in itertools.islice(itertools.cycle(actions), _AHEAD):
            result = env.step(*arguments)
            shown.append(_shown("step", result))
            ends = [one.values() if type(one) is dict else [one] for one in (result or ())[2:4]]
            if any(map(all, ends)):
                shown.append(_shown("reset", env.reset()))
    return shown


def _shown(name: str, result: Any) -> int:
    """The last part of a result is its ``info``, which may hold times."""
    if name in ("reset", "step") and type(result) is tuple:
        return checksum(result[:-1])
    return checksum(result) if name == "observe" else 0


def _check_exposed(name: str) -> None:
    if not may_set(name):
        raise Refused(f"it uses {name[:80]!r}, which this server does not --expose")


def _describe(value: Any) -> Any:
    """Return settings in a form that compares by content, with arrays among them."""
    if isinstance(value, dict):
        return {key: _describe(one) for key, one in value.items()}
    if isinstance(value, (list, tuple)):
        return [_describe(one) for one in value]
    return (value.shape, value.tolist()) if hasattr(value, "tolist") else (type(value), value)
