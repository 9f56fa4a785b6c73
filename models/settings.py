"""A model as a flow declares it, where its requests go, and with which key."""

import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from handrail.core.environment import expand
from handrail.core.errors import ConfigError

DEFAULT_MODEL = "default"
OPENAI_URL = "https://api.openai.com/v1"
_NO_KEY = {"Authorization": "Bearer none"}


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """Texts still hold their `${VAR}`s."""

    name: str
    id: str
    base_url: str | None = None
    api_key: str | None = None
    timeout: float = 60
    retries: int = 2
    price: tuple[float, float] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    fallback: "ModelPlan | None" = None

    def chain(self) -> list["ModelPlan"]:
        return [self, *(self.fallback.chain() if self.fallback else ())]


@dataclass(frozen=True)
class Address:
    model_id: str
    base_url: str
    api_key: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @property
    def has_secret(self) -> bool:
        return bool(self.api_key or urlsplit(self.base_url).query or self.headers != _NO_KEY)


def address_of(plan: ModelPlan) -> Address:
    model_id = expand(plan.id) or os.environ.get("HANDRAIL_MODEL")
    if not model_id:
        raise ConfigError(
            "an agent names no model: give it `model:`, declare one in the flow, or set HANDRAIL_MODEL"
        )
    api_key = expand(plan.api_key).strip() if plan.api_key else None
    if plan.base_url:  # which never gets OPENAI_API_KEY
        base_url = expand(plan.base_url)
    else:
        base_url = os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        api_key = api_key or os.environ.get("OPENAI_API_KEY", "").strip()
        if base_url == OPENAI_URL and not api_key:
            raise ConfigError(
                f"the model '{model_id}' needs OPENAI_API_KEY, or OPENAI_BASE_URL for another endpoint; neither is set"
            )
    if not _is_web_address(base_url.strip()):
        source = f"base_url of the model '{plan.name}'" if plan.base_url else "variable OPENAI_BASE_URL"
        raise ConfigError(f"the {source} must begin with http:// or https://, and hold no user or password")
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise ConfigError(f"the key of the model '{plan.name}' holds characters that no key has")
    headers = ({"Authorization": f"Bearer {api_key}"} if api_key else _NO_KEY) | (
        {} if plan.base_url else _openai_headers()
    )
    return Address(model_id, base_url.strip(), api_key or None, headers)


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not url.username
    except ValueError:
        return False


def _openai_headers() -> dict[str, str]:
    """Those that OpenAI's SDK takes from the environment. They are not for an endpoint that a flow declares."""
    named = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    lines = [f"{header}:{os.environ.get(variable, '')}" for header, variable in named.items()]
    pairs = (
        line.partition(":") for line in [*lines, *os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    )
    return {name.strip(): value.strip() for name, _, value in pairs if value.strip()}
