"""The environment variables that point clients at a provider, and that hold its key."""

from relay_codecs.codec import Provider
from relay_codecs.surfaces import CODECS

PROVIDERS: dict[str, Provider] = {codec.provider.name: codec.provider for codec in CODECS.values()}

OTHER_BASE_URL_VARIABLES: dict[str, str | None] = {
    "AZURE_OPENAI_ENDPOINT": "AZURE_OPENAI_API_KEY",
    "ANTHROPIC_FOUNDRY_BASE_URL": "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_VERTEX_BASE_URL": None,
    "GOOGLE_VERTEX_BASE_URL": None,
    # Frameworks such as LangChain read these ahead of the SDKs' own.
    "OPENAI_API_BASE": None,
    "ANTHROPIC_API_URL": None,
}
"""Variables with no default URL, each with its key's variable.

Bedrock's are left out: its requests are signed for their host, so they cannot be forwarded.
"""

OTHER_KEY_VARIABLES: dict[str, str] = {
    "ANTHROPIC_API_KEY": "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_API_KEY": "AZURE_OPENAI_AD_TOKEN",
    "GEMINI_API_KEY": "GOOGLE_API_KEY",
}
"""For a key's variable, another that the same SDK accepts in its place."""
