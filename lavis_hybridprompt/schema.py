"""Strict settings: a misspelt key or a wrong value is an error that names it."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lavis_hybridprompt.errors import InputError, did_you_mean

AnySettings = TypeVar("AnySettings", bound="Settings")


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        self.key, self.known = key, list(known)

    def explain(self, elsewhere: Iterable[str]) -> str:
        """A key of another section counts too, since `run.tune` is as easily typed as `model.tnue`."""
        full_names = {name.rpartition(".")[2]: name for name in reversed(list(elsewhere))}
        full_names |= {name: name for name in self.known}
        close = get_close_matches(self.key.lower(), full_names, n=1)
        hint = f"did you mean '{full_names[close[0]]}'?" if close else did_you_mean(self.key, self.known)
        return f"unknown key '{self.key}'; {hint}"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping | cls):
            raise ValueError(f"expected keys such as '{next(iter(cls.model_fields))}', not {values!r:.60}")
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), cls.model_fields)
            # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
            if isinstance(value, bool) and bool not in cls._types_of(key):
                raise ValueError(f"{key} is not a switch, so it cannot be true, false, yes, no, on or off")
        return values

    @classmethod
    def _types_of(cls, key: str) -> tuple[Any, ...]:
        annotation = cls.model_fields[key].annotation
        return annotation, *get_args(annotation)

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> Iterator[str]:
        """Every key at any depth, the shallower first."""
        yield from (prefix + key for key in cls.model_fields)
        for key in cls.model_fields:
            for kind in cls._types_of(key):
                if hasattr(kind, "dotted_keys"):
                    yield from kind.dotted_keys(f"{prefix}{key}.")

    @classmethod
    def parse(
        cls: type[AnySettings], values: Any, section: str, elsewhere: Iterable[str] = ()
    ) -> AnySettings:
        """`elsewhere` are further dotted keys that an unknown one may have meant."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
            cause = problem["msg"].removeprefix("Value error, ")
            if isinstance(unknown := problem.get("ctx", {}).get("error"), _UnknownKeyError):
                cause = unknown.explain(elsewhere)
            elif problem["type"] not in ("value_error", "missing"):
                cause += f", not {problem['input']!r:.60}"
            raise InputError(f"{key}: {cause}" if key else cause) from None

    def changed(self: AnySettings, **changes: object) -> AnySettings:
        return self.model_copy(update=changes)
