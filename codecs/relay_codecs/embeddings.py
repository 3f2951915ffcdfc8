"""OpenAI-style embeddings: no stream and no sampling, so they need no codec."""

from typing import Any

EMBEDDINGS_PROVIDER = "openai"


def is_embeddings_path(path: str) -> bool:
    return path.rstrip("/").endswith("/embeddings")


def has_every_vector(answer: Any) -> bool:
    data = answer.get("data") if type(answer) is dict else None
    if type(data) is not list or not data:
        return False
    return all(type(item) is dict and item.get("embedding") for item in data)
