"""Where a model's requests go, and with which key."""

import os
from dataclasses import dataclass, field

from handrail.core.environment import expand
from handrail.core.errors import ConfigError
from handrail.nodes.plan import ModelPlan

DEFAULT_MODEL = "default"
OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Address:
    model_id: str
    base_url: str
    api_key: str | None = field(repr=False)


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
    if not base_url.strip().startswith(("http://", "https://")):
        source = f"base_url of the model '{plan.name}'" if plan.base_url else "variable OPENAI_BASE_URL"
        raise ConfigError(f"the {source} must begin with http:// or https://")
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise ConfigError(f"the key of the model '{plan.name}' holds characters that no key has")
    return Address(model_id, base_url.strip(), api_key or None)
