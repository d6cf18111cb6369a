"""A multimodal LLM on an OpenAI-compatible server that the user named."""

from __future__ import annotations

import asyncio
import base64
import os
import re
from typing import Any
from urllib.parse import urlsplit

import cv2
import openai

from group3d.config import Config
from group3d.errors import ConfigError, ModelError, first_line
from group3d.types import Array

RETRIES = 2
REASONING_TOKENS = 2048  # reasoning counts towards the limit on a reply's length
# The name of that limit, and whether to send a schema. Some servers ignore the new name; OpenAI refuses the old.
_DIALECTS = [("max_tokens", True), ("max_completion_tokens", True), ("max_tokens", False)]


def _api_key(url: str) -> str:
    """OPENAI_API_KEY is set for OpenAI, so no other server gets it."""
    parts = urlsplit(url)
    for_openai = (
        os.environ.get("OPENAI_API_KEY") if (parts.scheme, parts.hostname) == ("https", "api.openai.com") else ""
    )
    return (os.environ.get("GROUP3D_API_KEY") or for_openai or "").strip()


class ServerChat:
    capable = True

    def __init__(self, config: Config) -> None:
        if not config.server_url or not config.server_model:
            raise ConfigError("the server backend needs both server_url and server_model; set them")
        self._config, self._key, self._dialect = config, _api_key(config.server_url), 0
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("the API key holds a line break or a character that is not ASCII; set it anew")

    def ask(self, prompt: str, rgb: Array | None, schema: dict[str, Any], max_tokens: int) -> str:
        content: list[dict[str, Any]] = [{"type": "text", "text": prompt}]
        if rgb is not None:
            jpeg = base64.b64encode(cv2.imencode(".jpg", rgb[:, :, ::-1])[1].tobytes()).decode()
            content.insert(0, {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{jpeg}"}})
        url, timeout_s = self._config.server_url, self._config.server_timeout_s
        try:
            # The client's own timeout restarts with every byte and every retry; this one does not.
            return asyncio.run(asyncio.wait_for(self._complete(content, schema, max_tokens), timeout_s))
        except (asyncio.TimeoutError, openai.APITimeoutError):
            raise ModelError(
                f"{url} did not answer within {timeout_s:g} s; check it, or raise server_timeout_s"
            ) from None
        except (openai.OpenAIError, ValueError, AttributeError, IndexError, TypeError) as error:
            # Servers quote a key that they reject.
            cause = re.sub(re.escape(self._key), "***", str(error)) if self._key else str(error)
            fix = "check server_url, server_model and the key in GROUP3D_API_KEY"
            raise ModelError(f"{url} failed: {first_line(Exception(cause))}; {fix}") from None

    async def _complete(self, content: list[dict[str, Any]], schema: dict[str, Any], max_tokens: int) -> str:
        config = self._config
        messages: Any = [{"role": "user", "content": content}]
        structure = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        async with openai.AsyncOpenAI(
            base_url=config.server_url,
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=config.server_timeout_s,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),  # images go to this server alone
        ) as client:
            for dialect in range(self._dialect, len(_DIALECTS)):
                limit, structured = _DIALECTS[dialect]
                options: dict[str, Any] = {"response_format": structure} if structured else {}
                options[limit] = max_tokens + REASONING_TOKENS
                try:
                    reply = await client.chat.completions.create(
                        model=config.server_model, messages=messages, **options
                    )
                    self._dialect = dialect
                    break
                except (openai.BadRequestError, openai.UnprocessableEntityError):
                    if dialect == len(_DIALECTS) - 1:
                        raise
        text = str(reply.choices[0].message.content or "")
        return text.rpartition(",")[0] if reply.choices[0].finish_reason == "length" else text
