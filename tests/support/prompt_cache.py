"""The prompt cache of OpenAI's models from gpt-5.6, as its guide describes it, for the mock server.

A prefix is read only if it ends at a breakpoint, and an earlier request that wrote it has ended.
"""

import json

from tests.support.harness import scripted_replies
from tests.support.mock_server import Reply, count_tokens, default_reply


class CachingReplies:
    """Set it as a server's `intercept`."""

    def __init__(self):
        self._writers = {}

    def __call__(self, request):
        if request.route == "embeddings":
            return None
        body = request.body
        text, ends = json.dumps([body.get("tools"), body.get("response_format")]), []
        for message in body.get("messages") or body["input"]:
            content = message.get("content") or ""
            for part in [{"text": content}] if isinstance(content, str) else content:
                text += part["text"]
                ends += [len(text)] if "prompt_cache_breakpoint" in part else []
        if body.get("prompt_cache_options", {}).get("mode") != "explicit":
            ends.append(len(text))
        read = written = 0
        for prefix in (text[:end] for end in ends):
            if (tokens := count_tokens(prefix)) >= 1024:
                writer = self._writers.setdefault(hash(prefix), request)
                if writer.ended and writer.ended <= request.started:
                    read, written = tokens, 0
                else:
                    written = tokens - read
        reply = scripted_replies(request.chat) or default_reply(request.chat)
        if not isinstance(reply, Reply):
            reply = Reply(reply if isinstance(reply, str) else json.dumps(reply))
        details = {"cached_tokens": read, "cache_write_tokens": written}
        reply.usage = {"prompt_tokens": count_tokens(text), "completion_tokens": 6}
        reply.usage["prompt_tokens_details"] = details
        return reply
