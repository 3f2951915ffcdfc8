"""The base of the configuration models, which are constructed first and validated later.

Each field declares its rules to pydantic as usual. What happens to a value that breaks one depends
on the validation context: a constructor keeps it as given, so that one report can list everything.
"""

import os
from collections.abc import Iterator, Mapping, Set
from enum import Enum, auto
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from relay_async.backends.protocol import Backend
from relay_async.call import MAX_SECONDS
from relay_async.config.redaction import redact

# No valid field lies this deep. Cutting a document there makes a cycle an ordinary bad value.
_MAX_DEPTH = 16

Seconds = Annotated[float, Field(strict=True, gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
Probability = Annotated[float, Field(strict=True, ge=0, le=1, allow_inf_nan=False)]
ByteCount = Annotated[int, Field(strict=True, gt=0)]


class OnBadValue(Enum):
    RAISE = auto()
    USE_DEFAULT = auto()


class Section(BaseModel):
    """One table of a configuration document."""

    model_config = ConfigDict(extra="allow", defer_build=True, hide_input_in_errors=True)

    nemo_only: ClassVar[tuple[str, ...]] = ()
    """Keys that NeMo Relay has here and we do not. They draw a warning instead of an error."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _tolerate(
        cls, value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        try:
            return handler(value)
        except ValidationError:
            if info.context is OnBadValue.RAISE:
                raise
            if info.context is OnBadValue.USE_DEFAULT:
                return cls._default(str(info.field_name))
            return value

    @classmethod
    def _default(cls, name: str) -> object:
        return cls.model_fields[name].get_default(call_default_factory=True)

    def to_dict(self) -> dict[str, Any]:
        """The fields that were set. Defaults are left out, so that a file can still set those."""
        given = self.model_fields_set
        return {
            name: to_document(value)
            for name, value in self
            # A default list or section may have been edited in place.
            if name in given or name not in type(self).model_fields or self._edited(name, value)
        }

    def _edited(self, name: str, value: object) -> bool:
        return bool(to_document(value) != to_document(self._default(name)))

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        for name, value in super().__repr_args__():
            yield name, redact(value, name or "")


def is_backend(value: object) -> bool:
    """Whether `value` is a user's own store. Its class alone would pass `isinstance` too."""
    return not isinstance(value, type) and isinstance(value, Backend)


def to_document(value: object, depth: int = 0) -> Any:
    """A copy of `value` in plain dicts and lists. A user's own store is kept as it is."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Section):
        return value.to_dict()
    if type(value) not in (dict, list) and is_backend(value):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_document(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [to_document(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
