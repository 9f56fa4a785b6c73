"""From a bearer token to an identity: one operator's token, a file of keys, or a JWT."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import jwt
import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from handrail.core.errors import ConfigError, InputError
from handrail.core.identity import Identity

SHORTEST_TOKEN = 16
SHORTEST_SECRET = 32
CLOCK_SKEW_SECONDS = 30
_PUBLIC_KEY_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
_ABOUT_THE_TOKEN = ("exp", "iat", "nbf", "jti")


def fingerprint(token: str) -> str:
    """Keys are looked up by this, so the time that a lookup takes says nothing of any token."""
    return sha256(token.encode(errors="replace")).hexdigest()


def checked_token(token: str, where: str) -> str:
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token:
        raise ConfigError(f"{where} must have at least {SHORTEST_TOKEN} ASCII characters, and no spaces")
    return token


class _Key(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    token: str | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    tenant: str | None = None
    user: str
    permissions: list[str] | str = []
    claims: dict[str, Any] = {}


class _KeysLoader(yaml.SafeLoader):
    """A user named 007 or `no` stays so. Only claims have other types than text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value:
            if isinstance(value, yaml.ScalarNode) and key.value in ("token", "sha256", "tenant", "user"):
                value.tag = self.DEFAULT_SCALAR_TAG
        if len({str(key.value) for key, _ in node.value}) < len(node.value):
            raise yaml.MarkedYAMLError(problem="an entry has a key twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def read_keys(path: str | os.PathLike[str]) -> dict[str, Identity]:
    """By fingerprint. No error quotes the file, which holds secrets."""
    try:
        keys = TypeAdapter(list[_Key]).validate_python(yaml.load(Path(path).read_bytes(), _KeysLoader))
    except OSError as error:
        raise ConfigError(f"cannot read the keys file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path}:{error.problem_mark.line + 1}: {error.problem}") from None  # type: ignore[union-attr]
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except ValidationError as error:
        first = error.errors()[0]
        index, *names = first["loc"] or (-1,)
        place = (
            f"entry {int(index) + 1}{''.join(f', {name}' for name in names[:1])}" if first["loc"] else "top"
        )
        raise ConfigError(
            f"{path}, {place}: {first['msg']}; it takes a list of {{token, user, ...}}"
        ) from None
    found = {}
    for number, key in enumerate(keys, 1):
        where = f"{path}, entry {number}"
        if (key.token is None) == (key.sha256 is None):
            raise ConfigError(f"{where}: give either token or sha256")
        known_by = (key.sha256 or "").lower() or fingerprint(
            checked_token(key.token or "", f"{where}: token")
        )
        if known_by in found:
            raise ConfigError(f"{where}: an earlier entry has the same token")
        try:
            found[known_by] = Identity.of(key.tenant, key.user, key.permissions, key.claims)
        except InputError as error:
            raise ConfigError(f"{where}: {error}") from None
    return found


class Jwts:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._secret, url = settings.get("HANDRAIL_JWT_SECRET"), settings.get("HANDRAIL_JWKS_URL")
        self._audience = settings.get("HANDRAIL_JWT_AUDIENCE") or None
        self._issuer = settings.get("HANDRAIL_JWT_ISSUER") or None
        self._tenant = settings.get("HANDRAIL_JWT_TENANT")
        self._tenant_claim = settings.get("HANDRAIL_JWT_TENANT_CLAIM") or "tenant"
        if self._secret and url:
            raise ConfigError("set HANDRAIL_JWT_SECRET or HANDRAIL_JWKS_URL, not both")
        if self._secret and len(self._secret) < SHORTEST_SECRET:
            raise ConfigError(f"HANDRAIL_JWT_SECRET must have at least {SHORTEST_SECRET} characters")
        if url and not (self._audience and url.startswith(("https://", "http://"))):
            raise ConfigError(
                "HANDRAIL_JWKS_URL takes an https:// URL, and needs HANDRAIL_JWT_AUDIENCE, "
                "or tokens made for any other service would get in"
            )
        self._public_keys = jwt.PyJWKClient(url, timeout=5) if url else None

    async def identify(self, token: str) -> Identity | None:
        try:
            key: Any = self._secret
            if self._public_keys:
                key = await asyncio.to_thread(self._public_keys.get_signing_key_from_jwt, token)
            claims = jwt.decode(
                token,
                key,
                _PUBLIC_KEY_ALGORITHMS if self._public_keys else ["HS256", "HS384", "HS512"],
                {"require": ["exp", "sub", *([] if self._tenant else [self._tenant_claim])]},
                audience=self._audience,
                issuer=self._issuer,
                leeway=CLOCK_SKEW_SECONDS,
            )
            held = claims.get("permissions") or claims.get("scope") or []
            return Identity.of(
                self._tenant or claims[self._tenant_claim],
                claims["sub"],
                held.split() if isinstance(held, str) else held if isinstance(held, list) else [],
                {name: value for name, value in claims.items() if name not in _ABOUT_THE_TOKEN},
            )
        except jwt.PyJWKClientConnectionError:
            raise ConfigError("the server cannot fetch the keys at its HANDRAIL_JWKS_URL") from None
        except (jwt.PyJWTError, InputError):
            return None


@dataclass
class Tokens:
    keys: dict[str, Identity] = field(default_factory=dict)
    jwts: Jwts | None = None

    @classmethod
    def from_environment(cls, operator: Identity, keys_file: str | None = None) -> "Tokens":
        tokens, settings = cls(), os.environ
        if keys_file := keys_file or settings.get("HANDRAIL_KEYS"):
            tokens.keys |= read_keys(keys_file)
            if not tokens.keys:
                raise ConfigError(f"the keys file {keys_file} has no entries")
        if token := settings.get("HANDRAIL_TOKEN", "").strip():
            tokens.keys[fingerprint(checked_token(token, "HANDRAIL_TOKEN"))] = operator
        if settings.get("HANDRAIL_JWT_SECRET") or settings.get("HANDRAIL_JWKS_URL"):
            tokens.jwts = Jwts(settings)
        return tokens

    def __bool__(self) -> bool:
        return bool(self.keys or self.jwts)

    async def identify(self, token: str) -> Identity | None:
        if known := self.keys.get(fingerprint(token)):
            return known
        return await self.jwts.identify(token) if self.jwts else None
