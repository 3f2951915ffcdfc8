"""The environment variables that point clients at a provider, and that hold its key."""

from collections.abc import Mapping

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

_OTHER_KEY_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "GOOGLE_API_KEY")


def stand_in_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """For a replay. The SDKs insist on a key, and a client that escapes cannot spend this one."""
    names = [provider.key_variable for provider in PROVIDERS.values()]
    names += filter(None, OTHER_BASE_URL_VARIABLES.values())
    names += filter(environment.get, _OTHER_KEY_VARIABLES)
    return dict.fromkeys(names, "replay-only")
