"""A multimodal LLM on an OpenAI-compatible server that the user named."""

from __future__ import annotations

import asyncio
import base64
import ipaddress
import os
import re
from typing import Any
from urllib.parse import urlsplit

import cv2
import openai

from group3d.config import Config
from group3d.errors import ConfigError, ModelError, first_line
from group3d.models.replies import finished_part
from group3d.types import Array

RETRIES = 2
REASONING_TOKENS = 2048  # reasoning counts towards the limit on a reply's length
_BAD_REQUEST = (openai.BadRequestError, openai.UnprocessableEntityError)
# What a server may refuse while a request can do without it, and the words by which its error names that.
_REFUSALS = {
    "any limit": r"context (length|size|window)|max_model_len|max_new_tokens",
    "max_tokens": r"max_completion_tokens",  # OpenAI refuses the old name, and some servers ignore the new
    "schema": r"response.format|schema|structured output|guided",
}


def _api_key(url: str) -> str:
    """OPENAI_API_KEY is set for OpenAI, so no other server gets it."""
    parts = urlsplit(url)
    for_openai = (
        os.environ.get("OPENAI_API_KEY") if (parts.scheme, parts.hostname) == ("https", "api.openai.com") else ""
    )
    return (os.environ.get("GROUP3D_API_KEY") or for_openai or "").strip()


def _may_use_proxy(url: str) -> bool:
    """The environment's proxy is no server that the user named, so it gets only what it cannot read."""
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return parts.scheme == "https" and not is_local


class ServerChat:
    capable = True

    def __init__(self, config: Config) -> None:
        if not config.server_url or not config.server_model:
            raise ConfigError("the server backend needs both server_url and server_model; set them")
        self._config, self._key = config, _api_key(config.server_url)
        self._refused: set[str] = set()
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
            if isinstance(error, _BAD_REQUEST):
                fix = "change what this names, on the server or in the server_ settings"
            raise ModelError(f"{url} failed: {first_line(Exception(cause))}; {fix}") from None

    async def _complete(self, content: list[dict[str, Any]], schema: dict[str, Any], max_tokens: int) -> str:
        config, limit = self._config, max_tokens + REASONING_TOKENS
        http = openai.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=_may_use_proxy(config.server_url))
        async with openai.AsyncOpenAI(
            base_url=config.server_url,
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=config.server_timeout_s,
            http_client=http,
        ) as client:
            choice = await self._choice(client, [{"role": "user", "content": content}], schema, limit)
        text = str(choice.message.content or "")
        if choice.finish_reason == "length":
            return finished_part(text, "set server_reasoning_effort to low or none")
        return text

    async def _choice(self, client: Any, messages: list[dict[str, Any]], schema: dict[str, Any], limit: int) -> Any:
        """Asks again without what the server says that it refuses. Any other error is the caller's."""
        while True:
            left_out = set(self._refused)
            try:
                reply = await client.chat.completions.create(
                    messages=messages, **self._options(schema, limit, left_out)
                )
                return reply.choices[0]
            except _BAD_REQUEST as error:
                named = next((part for part, words in _REFUSALS.items() if re.search(words, str(error), re.I)), None)
                if named is None or named in left_out:
                    raise
                self._refused.add(named)

    def _options(self, schema: dict[str, Any], limit: int, left_out: set[str]) -> dict[str, Any]:
        options: dict[str, Any] = {"model": self._config.server_model}
        if "any limit" not in left_out:  # else the server's short context is the limit
            options["max_completion_tokens" if "max_tokens" in left_out else "max_tokens"] = limit
        if "schema" not in left_out:
            structure = {"name": "answer", "schema": schema, "strict": True}
            options["response_format"] = {"type": "json_schema", "json_schema": structure}
        if self._config.server_reasoning_effort:
            options["reasoning_effort"] = self._config.server_reasoning_effort
        return options
