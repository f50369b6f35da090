"""Makes a task's chance the same in every run, so that every row gets the same requests.

1. A generator without a seed gets one, from the function that makes it, a count and a secret.
   Without the secret, a system could work out a shuffle of choices from the order of requests.
2. Samples run side by side, so each draws from its own copy of a generator that they share.
3. A seed that the task gives holds. Samples start in order, so they share its generator until
   they have waited for a reply. From then on the order is the replies', and rule 2 applies.

`secrets` and `os.urandom` stay unguessable.
"""

import random
import sys
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from importlib import import_module
from typing import Any

from .messages import FOLDER


@dataclass(eq=False)
class Scope:
    """One sample in one epoch, or all that is outside them."""

    name: str
    has_waited: bool = False
    made: Counter[str] = field(default_factory=Counter)
    copies: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Origin:
    name: str
    scope: Scope | None
    is_seeded: bool = False


_OUTSIDE = Scope("")
_current: Callable[[], Scope | None]
_salt: str
_seed = random.Random.seed


def _new_name() -> str:
    """Counted for each function, so a library that is first used here or there shifts no other."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "random"):
        frame = frame.f_back
    scope, place = _current() or _OUTSIDE, frame.f_code.co_name
    scope.made[place] += 1
    return f"{scope.name}/{place}/{scope.made[place]}"


def _named(name: str) -> random.Random:
    generator = random.Random.__new__(random.Random)
    _seed(generator, _salt + name)
    return generator


def _bits(name: str, count: int = 128) -> int:
    return super(random.Random, _named(name)).getrandbits(count)


def _copy(origin: _Origin, make: Callable[[str], Any], *, to_seed: bool = False) -> Any:
    """What to use in place of a generator, or None for that one itself."""
    scope = _current()
    if scope is None or scope is origin.scope:
        return None
    if origin.name not in scope.copies:
        if origin.is_seeded and not (scope.has_waited or to_seed):
            return None
        scope.copies[origin.name] = make(f"{scope.name}/{origin.name}")
    return scope.copies[origin.name]


def _origin_of(generator: random.Random) -> _Origin:
    if "_origin" not in vars(generator):
        # It is older than this module's work, or was copied by its state.
        vars(generator)["_origin"] = _Origin(_new_name(), _current(), is_seeded=True)
    origin: _Origin = vars(generator)["_origin"]
    return origin


def _own(name: str) -> random.Random:
    generator = _named(name)
    vars(generator)["_origin"] = _Origin(name, _current())
    return generator


def _seed_python(*, has_scopes: bool) -> None:
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        origin = _origin_of(self)
        self = _copy(origin, _own, to_seed=True) or self
        _origin_of(self).is_seeded = a is not None
        _seed(self, _salt + _new_name() if a is None else a, version)

    def by_scope(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: random.Random, *args: Any, **options: Any) -> Any:
            return method(_copy(_origin_of(self), _own) or self, *args, **options)

        return call

    # Every other method draws through these.
    methods = {"seed": seed} | {
        name: by_scope(getattr(random.Random, name))
        for name in ("random", "getrandbits", "gauss", "getstate", "setstate")
        # lm-eval's bootstrap draws a hundred thousand times for each sample.
        if has_scopes
    }
    shared = vars(random)["_inst"]
    for name, method in methods.items():
        setattr(random.Random, name, method)
        setattr(random, name, getattr(shared, name))
    random.seed()


def _seed_numpy() -> None:
    numpy: Any = import_module("numpy.random")
    # Where each of its generators gets a seed that it was not given.
    numpy.bit_generator.randbits = lambda count: _bits(_new_name(), count)
    numpy.seed()
    shared, origin, default_rng = numpy.mtrand._rand, _Origin("numpy", None), numpy.default_rng

    def legacy(method: str, /, *args: Any, **options: Any) -> Any:
        to_seed = method == "seed"
        own = _copy(origin, lambda name: numpy.RandomState(_bits(name, 32)), to_seed=to_seed)
        if to_seed and not own:
            origin.is_seeded = any(a is not None for a in (*args, *options.values()))
        return getattr(own or shared, method)(*args, **options)

    for name in numpy.__all__:
        if hasattr(shared, name):
            setattr(numpy, name, partial(legacy, name))

    class Generator(numpy.Generator):
        def __init__(self, bits: Any, *, is_seeded: bool = True) -> None:
            super().__init__(bits)
            self._origin = _Origin(_new_name(), _current(), is_seeded)

        def __getattribute__(self, name: str) -> Any:
            if name.startswith("_"):
                return super().__getattribute__(name)
            own = _copy(self._origin, lambda name: default_rng(_bits(name)))
            return getattr(own or super(), name)

    def shareable(seed: Any = None) -> Any:
        if isinstance(seed, numpy.Generator):
            return seed
        return Generator(default_rng(seed).bit_generator, is_seeded=seed is not None)

    numpy.default_rng = shareable


def _seed_uuids() -> None:
    """Only the folder's own. A library's may have to differ from run to run."""
    unguessable = uuid.uuid4

    def uuid4() -> uuid.UUID:
        if sys._getframe(1).f_code.co_filename.startswith(f"{FOLDER}/"):
            return uuid.UUID(int=_bits(_new_name()), version=4)
        return unguessable()

    uuid.uuid4 = uuid4


def make_repeatable(salt: str, current: Callable[[], Scope | None] | None = None) -> None:
    """Call it once, before the task is loaded. `current` gives the sample that is running."""
    global _current, _salt
    _current, _salt = current or (lambda: None), salt
    _seed_python(has_scopes=current is not None)
    _seed_numpy()
    _seed_uuids()
