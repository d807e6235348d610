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

    def declare(name: str) -> Any:
        if not hasattr(cls, name):
            return field()
        default = getattr(cls, name)
        return field(default_factory=type(default)) if default in ([], {}) else default

    fields = [(name, kind, declare(name)) for name, kind in cls._fields.items()]
    return make_dataclass(cls.__name__, fields, frozen=True, kw_only=cls._kw_only)


class _OnDemand:
    """An attribute of the real dataclass, which is made only when `dataclasses` asks for it."""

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
    if TYPE_CHECKING:
        _kw_only: ClassVar[bool]
        __dataclass_fields__: ClassVar[dict[str, Any]]
    else:
        __dataclass_fields__, __dataclass_params__ = _OnDemand(), _OnDemand()
        __match_args__ = _OnDemand()

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        """Write its `__init__` as source code, as `dataclasses` and `namedtuple` do."""
        super().__init_subclass__()
        if not cls.__annotations__:
            return
        cls._kw_only, cls._fields = kw_only, cls._fields | cls.__annotations__
        parameters, values = ["self", "*"] if kw_only else ["self"], []
        for name in cls._fields:
            parameters.append(f"{name}=cls.{name}" if hasattr(cls, name) else name)
            fresh = getattr(cls, name, None) in ([], {})
            value = f"{name}.copy() if {name} is cls.{name} else {name}" if fresh else name
            values.append(f"{name!r}: {value}")
        scope: dict[str, Any] = {"cls": cls}
        exec(
            f"def make({', '.join(parameters)}): vars(self).update({{{', '.join(values)}}})", scope
        )
        scope["make"].__qualname__ = cls.__name__
        cls.__init__ = scope["make"]  # type: ignore[method-assign]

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
