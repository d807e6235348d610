"""Frozen dataclasses that are quick to import.

`dataclasses` takes longer to import than all else that a first window needs. So the records on
that path derive from `Frozen`, and all others are ordinary dataclasses.
"""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**options):
        return lambda cls: cls


@cache
def _real_dataclass(cls: Any) -> Any:
    from dataclasses import field, make_dataclass
    from inspect import signature

    def declare(name: str) -> Any:
        if name in cls._fresh:
            return field(default_factory=cls._fresh[name])
        return field(default=cls._defaults[name]) if name in cls._defaults else field()

    fields = [(name, kind, declare(name)) for name, kind in cls._fields.items()]
    real: Any = make_dataclass(cls.__name__, fields, frozen=True, kw_only=cls._kw_only)
    real.__signature__ = signature(real)
    return real


class _OnDemand:
    """An attribute of the real dataclass, which is made when `dataclasses` or `inspect` asks."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(_real_dataclass(owner), self._name)


@dataclass_transform(frozen_default=True)
class Frozen:
    """Subclass it as you would write a frozen dataclass. `replace` and `asdict` accept it.

    A default of ``[]`` or ``{}`` is made afresh for each instance. Fields named in `_hidden` are
    neither printed nor compared.
    """

    _fields: ClassVar[dict[str, Any]] = {}
    _hidden: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]]
    _fresh: ClassVar[dict[str, type]]
    _kw_only: ClassVar[bool]
    if not TYPE_CHECKING:
        __dataclass_fields__, __dataclass_params__ = _OnDemand(), _OnDemand()
        __match_args__, __signature__ = _OnDemand(), _OnDemand()
    else:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__()
        cls._kw_only, cls._fields = kw_only, cls._fields | cls.__annotations__
        cls._defaults = {name: getattr(cls, name) for name in cls._fields if hasattr(cls, name)}
        cls._fresh = {name: type(v) for name, v in cls._defaults.items() if v in ([], {})}

    def __init__(self, *values: Any, **named: Any) -> None:
        state = vars(self)
        state.update(self._defaults)
        for name, make in self._fresh.items():
            state[name] = make()
        state.update(zip(self._fields, values, strict=False), **named)
        if state.keys() != self._fields.keys() or len(values) > len(state):
            kind: Any = type(self)
            _real_dataclass(kind)(*values, **named)  # raises the usual TypeError

    def __setattr__(self, name: str, value: object = None) -> None:
        from dataclasses import FrozenInstanceError

        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    __delattr__ = __setattr__

    def _shown(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields if name not in self._hidden}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._shown() == other._shown()

    def __hash__(self) -> int:
        return hash(tuple(self._shown().values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._shown().items())
        return f"{type(self).__name__}({fields})"
