"""The facts about each vendor, and the route that a `provider:model` selection takes."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from inspan.core import ConfigError
from inspan.models.endpoint import Cloud, Endpoint, WireProtocol

Quirk = Literal[
    "azure_key",  # A key goes in `api-key`.
    "bedrock",  # Messages in Bedrock's envelope.
    "bearer",  # The key is a bearer token on Messages too.
    "cache_key",  # Chat takes `prompt_cache_key`.
    "cache_marks",  # Chat takes Anthropic's `cache_control` for Claude models.
    "completion_tokens",  # Chat's limit is `max_completion_tokens`.
    "may_cut",  # The server may cut a long prompt in silence.
    "namespace",  # Responses takes tools only inside a namespace.
    "no_sampling",  # A temperature, a top-p and an output limit are refused.
    "random_seed",  # Chat's name for the seed.
    "reasoning_content",  # DeepSeek and Kimi need it on every message with calls, whoever wrote that.
    "session_header",  # `x-opencode-session` is required.
    "short_call_ids",  # A call id is nine letters or digits.
    "signed_calls",  # Every message with calls needs a thought signature, whichever model wrote it.
    "strict_order",  # Roles alternate everywhere, even before the images of tool results.
    "vertex",  # Messages in Vertex's envelope.
    "thinking_binding",  # The server can drop thinking whose earlier history has changed.
]


class Provider(Struct, frozen=True):
    url: str
    protocol: WireProtocol
    models: str
    """Known ids, for the catalog. Any other id is sent as it is."""
    key_variable: str | None = None
    images: str | None = ".*"
    """A pattern for the models that read images."""
    documents: str | None = ".*"
    """A pattern for those that read PDFs."""
    other_protocols: Mapping[WireProtocol, tuple[str, ...]] = {}
    """By the start of the model's id."""
    quirks: tuple[Quirk, ...] = ()

    def protocol_for(self, model: str) -> WireProtocol:
        others = self.other_protocols.items()
        return next((protocol for protocol, ids in others if model.lower().startswith(ids)), self.protocol)


_GPT = "gpt-6-astra gpt-6-sol gpt-6-luna gpt-5.6-sol gpt-5.6-terra gpt-5.6-luna gpt-5.5 gpt-5.4 gpt-5.4-mini"
_CLAUDE = "claude-opus-5 claude-sonnet-5 claude-fable-5 claude-opus-4-8 claude-sonnet-4-6 claude-haiku-4-5"
_OPEN = "gpt-5.6-luna grok-4.5 glm-5.2 kimi-k3 deepseek-v4-pro deepseek-v4-flash minimax-m3 qwen3.7-plus"
_BEDROCK_CLAUDE = (
    "arn:",
    "anthropic.",
    *(f"{area}.anthropic." for area in ("global", "us", "us-gov", "eu", "apac", "au", "ca", "jp")),
)

PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "anthropic",
        f"claude-opus-5-6 claude-sonnet-5-6 claude-fable-5-2 claude-haiku-5-5 {_CLAUDE}",
        "ANTHROPIC_API_KEY",
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        "responses",
        f"gpt-6.3-astra gpt-6.2-sol gpt-6.1-terra {_GPT}",
        "OPENAI_API_KEY",
    ),
    "openai-codex": Provider(
        "https://api.openai.com/v1",
        "responses",
        f"{_GPT} gpt-5.3-codex-spark",
        images=r"(?!gpt-5\.3-codex-spark)",
        quirks=("namespace", "no_sampling"),
        documents=r"(?!gpt-5\.3-codex-spark)",
    ),
    "google": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "chat",
        "gemini-3.7-flash gemini-3.5-flash-lite gemini-3.1-pro-preview gemini-2.5-pro gemini-2.5-flash",
        "GEMINI_API_KEY",
        documents=None,
    ),
    "opencode": Provider(
        "https://opencode.ai/zen/v1",
        "chat",
        f"gpt-5.5 {_OPEN} claude-opus-5 claude-sonnet-5 claude-haiku-5-5 muse-spark-1.3",
        "OPENCODE_API_KEY",
        images="gpt-",
        documents="gpt-",
        other_protocols={"responses": ("gpt-", "grok-", "muse-"), "anthropic": ("claude-", "qwen")},
        quirks=("bearer",),
    ),
    "opencode-go": Provider(
        "https://opencode.ai/zen/go/v1",
        "chat",
        f"{_OPEN} glm-5.3 mimo-v2.5 qwen3.8-max muse-spark-1.3-contributor",
        "OPENCODE_API_KEY",
        images="gpt-",
        documents="gpt-",
        other_protocols={"responses": ("gpt-", "grok-", "muse-"), "anthropic": ("qwen", "minimax-")},
        quirks=("bearer",),
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "chat", "", "OPENROUTER_API_KEY"),
    "ollama": Provider("http://localhost:11434/v1", "chat", "", documents=None, quirks=("may_cut",)),
    "groq": Provider(
        "https://api.groq.com/openai/v1",
        "chat",
        "openai/gpt-oss-120b openai/gpt-oss-20b",
        "GROQ_API_KEY",
        images=r"meta-llama/llama-4|qwen/qwen3\.[6-9]",
        documents=None,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "chat",
        "deepseek-v4-pro deepseek-v4-flash",
        "DEEPSEEK_API_KEY",
        images=None,
        documents=None,
    ),
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        "chat",
        "mistral-large-latest mistral-medium-latest mistral-small-latest",
        "MISTRAL_API_KEY",
        images="(?!codestral|devstral)",
        documents=None,
    ),
    "xai": Provider("https://api.x.ai/v1", "chat", "grok-4.7 grok-4.5", "XAI_API_KEY", documents=None),
    # A cloud's address depends on the account, and `clouds.py` builds it.
    "azure": Provider(
        "",
        "responses",
        "",
        "AZURE_OPENAI_API_KEY",
        documents="(?i)(?!deepseek|grok|kimi|llama|mistral|phi)",
        other_protocols={
            "anthropic": ("claude",),
            "chat": ("deepseek", "grok", "kimi", "llama", "mistral", "phi"),
        },
        quirks=("azure_key",),
    ),
    "bedrock": Provider(
        "",
        "chat",
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        documents=r".*anthropic\.|arn:|openai\.gpt-\d",
        other_protocols={"anthropic": _BEDROCK_CLAUDE, "responses": ("openai.gpt-5", "openai.gpt-6")},
        quirks=("bedrock",),
    ),
    "vertex": Provider(
        "", "chat", "", documents="claude", other_protocols={"anthropic": ("claude",)}, quirks=("vertex",)
    ),
}
KEY_VARIABLES = {name: row.key_variable for name, row in PROVIDERS.items() if row.key_variable}

# By the start of host and path, so that an endpoint at one of these addresses needs no option.
_SERVERS: dict[str, tuple[Quirk, ...]] = {
    "api.anthropic.com/": ("thinking_binding",),
    "api.deepseek.com/": ("reasoning_content",),
    "api.mistral.ai/": ("short_call_ids", "random_seed", "strict_order"),
    "api.moonshot.ai/": ("reasoning_content",),
    "api.openai.com/": ("cache_key", "completion_tokens"),
    "generativelanguage.googleapis.com/": ("signed_calls",),
    "opencode.ai/": ("reasoning_content",),
    "opencode.ai/zen/go/": ("session_header",),
    "openrouter.ai/": ("cache_marks",),
}
_PATHS = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}


class ModelRoute(Struct, frozen=True, kw_only=True):
    """Where one model's requests go, and in what form."""

    provider: str
    model: str
    url: str
    protocol: WireProtocol
    images: bool
    documents: bool
    quirks: frozenset[Quirk]

    @property
    def selection(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def address(self) -> str:
        """The URL as a message may show it: a query can hold a key."""
        return self.url.partition("?")[0]

    @property
    def origin(self) -> str:
        """Marks what only this model can read back."""
        return f"{self.protocol} {self.provider}:{self.model}"


@lru_cache(maxsize=256)
def split_selection(selection: str) -> tuple[str, str]:
    """The provider and the model id, which may hold colons of its own."""
    provider, _, model = selection.partition(":")
    if not (provider.strip() and model.strip()):
        raise ConfigError(
            f"{selection!r} does not select a model",
            hint="write provider:id, as in anthropic:claude-sonnet-5",
        )
    return provider, model


def is_gemini(model: str) -> bool:
    return model.startswith("gemini")


def image_input_for(selection: str) -> bool:
    """Whether a built-in route reads images. For an endpoint or a local credential, ask the catalog."""
    provider, _, model = selection.partition(":")
    return provider in PROVIDERS and _matches(PROVIDERS[provider].images, model)


def route_for(
    selection: str,
    endpoints: Mapping[str, Endpoint],
    local_url: str | None = None,
    place: Cloud | None = None,
) -> ModelRoute:
    """A configured endpoint comes first, then a local credential's URL, then the built-in provider.

    `place` says where that is, for a cloud or Ollama.
    """
    provider, model = split_selection(selection)
    endpoint = endpoints.get(provider) or (Endpoint(local_url) if local_url else None)
    if endpoint is None:
        return _built_in_route(provider, model, place)
    quirks: tuple[Quirk, ...] = () if endpoint.standard_only else ("cache_key", "cache_marks")
    if provider == "opencode-go":  # A gateway in front of it must pass the header on.
        quirks += ("session_header",)
    protocol = endpoint.protocol or _protocol_at(endpoint.url, model)
    if protocol == "chat" and not endpoint.context_window:
        quirks += ("may_cut",)
    return _route(provider, model, endpoint.url, protocol, endpoint.images, endpoint.documents, quirks)


@lru_cache(maxsize=256)
def _built_in_route(provider: str, model: str, place: Cloud | None) -> ModelRoute:
    row = PROVIDERS[provider]
    protocol, quirks = row.protocol_for(model), row.quirks
    if provider == "vertex" and is_gemini(model.removeprefix("google/")):
        model, quirks = f"google/{model.removeprefix('google/')}", (*quirks, "signed_calls")
    images, documents = _matches(row.images, model), _matches(row.documents, model)
    route = _route(provider, model, row.url, protocol, images, documents, quirks)
    if place is None:
        return route
    from inspan.models.clouds import url_at

    return replace(route, url=url_at(place, provider, model, protocol, _PATHS[protocol]))


def _matches(pattern: str | None, model: str) -> bool:
    return pattern is not None and re.match(pattern, model) is not None


@lru_cache(maxsize=256)
def _protocol_at(url: str, model: str) -> WireProtocol:
    """OpenAI's newer models, for one, refuse tools on chat while they reason."""
    parts = urlsplit(url)
    if parts.path.rstrip("/").endswith(_PATHS["chat"]):
        return "chat"
    host = re.sub(r"^\w+\.(?=api\.openai\.com$)", "", parts.hostname or "")  # Less a region.
    address = f"https://{host}{parts.path.rstrip('/')}"
    return next((row.protocol_for(model) for row in PROVIDERS.values() if row.url == address), "chat")


@lru_cache(maxsize=256)
def _route(
    provider: str,
    model: str,
    base: str,
    protocol: WireProtocol,
    images: bool,
    documents: bool,
    given: tuple[Quirk, ...],
) -> ModelRoute:
    parts = urlsplit(base)
    path = f"{parts.path.rstrip('/').removesuffix('/' + _PATHS[protocol])}/{_PATHS[protocol]}"
    address = f"{parts.hostname}{path}"
    quirks = {
        *given,
        *(quirk for start in _SERVERS if address.startswith(start) for quirk in _SERVERS[start]),
    }
    if re.match(r"o\d|gpt-[5-9]", model):
        quirks.add("completion_tokens")
    if "claude" not in model.lower():
        quirks.discard("cache_marks")
    if not model.startswith(("deepseek", "kimi")):
        quirks.discard("reasoning_content")
    if protocol != "anthropic":
        quirks -= {"bedrock", "vertex"}
    url = parts._replace(path=path, fragment="").geturl()
    return ModelRoute(
        provider=provider,
        model=model,
        url=url,
        protocol=protocol,
        images=images,
        documents=documents,
        quirks=frozenset(quirks),
    )
