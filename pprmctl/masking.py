"""Keeps keys, passwords and tokens out of all that pprmctl writes or prints.

Errors, messages, models' names and stored settings each pass through `masked`. It knows a secret by its place in a URL
or a JSON setting, or by its value: a server or a library may quote a key back in words of its own.
"""

import contextlib
import json
import os
import re
from base64 import b64encode
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

MASK = "***"
KEY_VARIABLES = ("OPENAI_API_KEY", "PPRMCTL_API_KEY", "HF_TOKEN", "WANDB_API_KEY")
# Local servers are given keys such as "x" or "EMPTY", and hiding those would garble a message.
_SHORTEST_SECRET = 6
_LOGIN = re.compile(r"(?<=://)[^\s/]+(?=@)")
_QUERY = re.compile(r"(?<=://)([^\s?]{1,2000}\?)([^\s'\"`]*[^\s'\"`,.:;)])")
_NAME_OF_A_SECRET = re.compile(r"(?i)(?:key|token|secret|passw(?:or)?d|credentials?|auth|authorization|headers)$")
_LOOK_OF_A_KEY = re.compile(r"(?:sk-|hf_|Bearer )\S{12,}")

_secrets: set[str] = set()


def keep_secret(secret: str) -> None:
    """Makes `masked` hide this text from now on."""
    _secrets.update(_spellings(secret))


def _spellings(secret: str) -> set[str]:
    """A secret may come back escaped, or without a word such as "Bearer", or broken at its line ends."""
    texts = {secret, unquote(secret), quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1]}
    return {text for text in (*texts, *secret.removeprefix("Bearer ").split()) if len(text) >= _SHORTEST_SECRET}


def note_secrets_in(text: str) -> None:
    """Makes `masked` hide the secrets of a setting's value, even where they turn up alone."""
    # In a setting that is one URL, a password may even hold a slash or a space.
    for login in (*_LOGIN.findall(text), *re.findall(r"^https?://([^:/]*:.+)@", text)):
        user, _, password = login.partition(":")
        keep_secret(password or user)
        keep_secret(b64encode(unquote_to_bytes(f"{user}:{password}".encode(errors="replace"))).decode())
    for name, _, value in (field.partition("=") for _, query in _QUERY.findall(text) for field in query.split("&")):
        if _NAME_OF_A_SECRET.search(name):
            keep_secret(value)
    masked_json(text)


def _without_secret_fields(value: Any, *, is_secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: _without_secret_fields(inner, is_secret=is_secret or bool(_NAME_OF_A_SECRET.search(name)))
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_without_secret_fields(inner, is_secret=is_secret) for inner in value]
    if isinstance(value, str) and (is_secret or _LOOK_OF_A_KEY.fullmatch(value)):
        keep_secret(value)
        return MASK
    return value


def masked_json(text: str) -> str:
    """Hides the fields of a JSON object that hold secrets, such as `api_key`. Any other text comes back as it is."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict) and (safe := _without_secret_fields(given)) != given:
            return json.dumps(safe)
    return text


def _masked_query(url: re.Match[str]) -> str:
    return url[1] + "&".join(re.sub(r"^([^=]*=)?.*", rf"\1{MASK}", field) for field in url[2].split("&"))


def masked_urls(text: str) -> str:
    """Hides the login, and the values in the query, of each URL in a text."""
    return _QUERY.sub(_masked_query, _LOGIN.sub(MASK, text)) if "://" in text else text


def masked(text: str) -> str:
    """Hides every secret in a text: those in its URLs, the keys in the environment, and those of any setting."""
    keys = (spelling for name in KEY_VARIABLES if (key := os.environ.get(name)) for spelling in _spellings(key))
    for secret in sorted({*_secrets, *keys}, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return masked_urls(text)
