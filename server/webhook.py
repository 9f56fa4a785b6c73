"""Announcing each new request to the operator's URL, signed as the Standard Webhooks specification says."""

import asyncio
import logging
import os
from datetime import UTC, datetime

import aiohttp
from standardwebhooks import Webhook as Signer

from handrail.core.data import to_utf8
from handrail.core.errors import ConfigError
from handrail.server.metrics import Metrics
from handrail.storage import inbox
from handrail.storage.database import Database
from handrail.storage.inbox import Item
from handrail.storage.listing import Filter

log = logging.getLogger("handrail")
AT_ONCE = 50
TIMEOUT_SECONDS = 10
SHORTEST_SECRET = 32


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        if not url.startswith(("https://", "http://")):
            raise ConfigError("HANDRAIL_WEBHOOK_URL must begin with https:// or http://")
        try:
            if len(secret.removeprefix("whsec_")) < SHORTEST_SECRET:
                raise ValueError
            self._url, self._signer = url, Signer(secret)
        except ValueError:
            raise ConfigError(
                "HANDRAIL_WEBHOOK_URL needs HANDRAIL_WEBHOOK_SECRET, of at least 24 bytes in base64; "
                "`openssl rand -base64 32` makes one"
            ) from None

    @classmethod
    def from_environment(cls) -> "Webhook | None":
        url = os.environ.get("HANDRAIL_WEBHOOK_URL", "").strip()
        return cls(url, os.environ.get("HANDRAIL_WEBHOOK_SECRET", "").strip()) if url else None

    async def announce_new(self, database: Database, which: Filter, metrics: Metrics) -> None:
        """The database holds what is owed, so requests from any process are announced, also after a crash."""

        async def announce(item: Item) -> None:
            if await database.write(inbox.begin_announcing, item.record):
                problem = await self._send(http, item)
                metrics.webhooks.labels(item.run.flow_name, "failed" if problem else "delivered").inc()
                if problem:
                    log.warning(
                        "the webhook for %s failed, and will be tried again: %s", item.record.id, problem
                    )
                else:
                    await database.write(inbox.mark_announced, item.record.id)

        while items := await database.read(inbox.to_announce, which, AT_ONCE):
            async with aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS), trust_env=True
            ) as http:
                await asyncio.gather(*map(announce, items))

    async def _send(self, http: aiohttp.ClientSession, item: Item) -> str | None:
        """What went wrong, if anything. Never an exception's text, since the URL may be a secret."""
        (record, run), now = item, datetime.now(UTC)
        about = {
            "run_id": run.id,
            "flow": run.flow_name,
            "tenant": run.identity.tenant,
            "user": run.identity.user,
        }
        opened = datetime.fromtimestamp(record.created_at, UTC).isoformat()
        body = to_utf8(
            {"type": "request.opened", "timestamp": opened, "data": record.request.as_data() | about}
        )
        headers = {
            "content-type": "application/json",
            "webhook-id": record.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(record.id, now, body.decode()),
        }
        try:
            async with http.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__
