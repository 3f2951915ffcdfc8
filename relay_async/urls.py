"""What a request's URL says: where it goes, which surface it is, and who is calling."""

from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from urllib.parse import parse_qsl, urlencode, urlsplit

from relay_codecs.codec import Codec
from relay_codecs.credentials import is_credential
from relay_codecs.embeddings import EMBEDDINGS_PROVIDER, is_embeddings_path
from relay_codecs.surfaces import codec_for_path

_DEFAULT_PORTS = {"http": 80, "https": 443}
_FRAMING_PARAMETERS = ("alt", "$alt")


@dataclass(frozen=True, slots=True)
class Endpoint:
    upstream: str | None = None
    """Origin, path and non-secret query, the same for a streamed and a buffered call."""
    host: str | None = None
    codec: Codec | None = None
    names_model: bool = False
    embeds: bool = False
    streams: bool = False
    """Whether the URL itself asks for a stream."""
    streams_events: bool = True
    """Whether a stream would be events, and not a JSON array."""
    provider: str = "http"
    secrets: tuple[str, ...] = ()


def is_llm_call(method: str, url: str) -> bool:
    endpoint = endpoint_of(url)
    return method == "POST" and (endpoint.codec is not None or endpoint.embeds)


@lru_cache(maxsize=512)
def endpoint_of(url: object) -> Endpoint:
    if url is None:
        return Endpoint()
    parts = urlsplit(str(url))
    path, codec = parts.path, codec_for_path(parts.path)
    query = sorted(parse_qsl(parts.query, True, errors="surrogateescape"), key=itemgetter(0))
    secrets = [value for name, value in query if is_credential(name.lower())]
    secrets += filter(None, [parts.username, parts.password])
    public = [pair for pair in query if not is_credential(pair[0].lower())]

    streams, embeds = False, is_embeddings_path(path)
    asks_events = any((name, "sse") in query for name in _FRAMING_PARAMETERS)
    if codec is not None and codec.streaming_path is not None:
        streamed, buffered = codec.streaming_path
        if streams := path.endswith(streamed):
            path = path.removesuffix(streamed) + buffered
        public = [pair for pair in public if pair[0] not in _FRAMING_PARAMETERS]

    origin = parts.netloc.rpartition("@")[2].lower()
    origin = origin.removesuffix(f":{_DEFAULT_PORTS.get(parts.scheme)}")
    suffix = "?" + urlencode(public, errors="surrogateescape") if public else ""
    return Endpoint(
        upstream=f"{parts.scheme}://{origin}{path}{suffix}",
        host=parts.hostname,
        codec=codec,
        names_model=codec is not None or "/model" in path,
        embeds=embeds,
        streams=streams,
        streams_events=asks_events or not (codec and codec.streams_array),
        provider=codec.provider.name if codec else EMBEDDINGS_PROVIDER if embeds else "http",
        secrets=tuple(secrets),
    )
