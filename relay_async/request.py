"""An LLM request, as callers and intercepts see it."""

from collections.abc import Mapping
from typing import Any


class LLMRequest:
    """Headers, a JSON body and, if known, the URL that the request goes to."""

    __slots__ = ("content", "headers", "url")

    def __init__(
        self, headers: Mapping[str, str], content: dict[str, Any], *, url: str | None = None
    ) -> None:
        self.headers = dict(headers or ())
        self.content = content
        self.url = url

    def replace(
        self, *, headers: Mapping[str, str] | None = None, content: dict[str, Any] | None = None
    ) -> "LLMRequest":
        """A request to the same URL, with other headers or another body."""
        return LLMRequest(
            self.headers if headers is None else headers,
            self.content if content is None else content,
            url=self.url,
        )

    def __repr__(self) -> str:
        # Headers and URLs hold credentials, and reprs end up in logs.
        return f"<LLMRequest with {len(self.headers)} headers>"
