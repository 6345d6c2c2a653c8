"""Strict settings: a misspelt key or a wrong value is an error that names it."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lavis_hybridprompt.errors import InputError, did_you_mean

AnySettings = TypeVar("AnySettings", bound="Settings")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: object) -> object:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {did_you_mean(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls: type[AnySettings], values: Any, section: str) -> AnySettings:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                cause += f", not {problem['input']!r:.60}"
            raise InputError(f"{key}: {cause}" if key else cause) from None

    def changed(self: AnySettings, **changes: object) -> AnySettings:
        return self.model_copy(update=changes)
