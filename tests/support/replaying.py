"""A chat server that replays stored replies, and cuts each off at the limit of tokens that it is asked for."""

import contextlib

from tests.support.servers import Handler, serving

CHARACTERS_A_TOKEN = 3


class _Listing(Handler):
    def do_GET(self):  # noqa: N802
        self._reply(200, {"data": [{"id": "replayed", **self.server.listing}]})


@contextlib.contextmanager
def replaying(reply_to, **listing):
    """`reply_to` gives the whole reply to a problem. The server's `tokens` counts all that it has written."""

    def answer(body):
        whole = reply_to(body["messages"][-1]["content"])
        text = whole[: body["max_tokens"] * CHARACTERS_A_TOKEN]
        server.tokens.append(tokens := -(-len(text) // CHARACTERS_A_TOKEN))
        choice = {"message": {"content": text}, "finish_reason": "stop" if text == whole else "length"}
        return 200, {"choices": [choice], "usage": {"completion_tokens": tokens}, **server.named}

    with serving(_Listing) as server:
        server.answer, server.tokens, server.listing, server.named = answer, [], listing, {}
        server.keywords = {"model": "replayed", "base_url": server.url, "route": "chat"}
        server.flags = ("-m", "replayed", "--base-url", server.url, "--route", "chat")
        yield server
