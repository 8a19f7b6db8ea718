"""The server's side of the three wire formats."""


def _plain(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _by_role(messages):
    """The system message, the user's, and the start of the reply. One that was not sent is empty."""
    said = {message["role"]: _plain(message["content"]) for message in messages}
    return [said.get(role, "") for role in ("system", "user", "assistant")]


def _pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


class Chat:
    def __init__(self):
        self.ending = ["data: [DONE]\n\n"]
        self.finishes = {"stop": "stop", "length": "length", "refusal": "content_filter"}

    def messages(self, body):
        return _by_role(body["messages"])

    def usage(self, read, written, cached):
        details = {"cached_tokens": cached}
        counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {**counts, "prompt_tokens_details": details}

    def whole(self, text, finish, usage):
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": self.finishes[finish]}
        return {"object": "chat.completion", "choices": [choice], "usage": usage}

    def add_logprobs(self, body, stream):
        body["choices"][0]["logprobs"] = {"content": stream}

    def events(self, text, finish, usage):
        yield {"choices": [{"delta": {"reasoning_content": "Hmm."}}]}
        yield from ({"choices": [{"delta": {"content": piece}}]} for piece in _pieces(text))
        yield {"choices": [{"delta": {}, "finish_reason": self.finishes[finish]}]}
        yield {"choices": [], "usage": usage}


class Responses:
    def __init__(self):
        self.ending = []

    def messages(self, body):
        return _by_role(body["input"])

    def usage(self, read, written, cached):
        return {
            "input_tokens": read,
            "output_tokens": written,
            "input_tokens_details": {"cached_tokens": cached},
        }

    def whole(self, text, finish, usage):
        part = (
            {"type": "refusal", "refusal": "No."}
            if finish == "refusal"
            else {"type": "output_text", "text": text}
        )
        aside = {
            "type": "message",
            "phase": "commentary",
            "content": [{"type": "output_text", "text": "Wait."}],
        }
        output = [{"type": "reasoning"}, aside, *([{"type": "message", "content": [part]}] if text else [])]
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return {"status": "completed", "error": None, "output": output, "usage": usage} | (
            cut if finish == "length" else {}
        )

    def add_logprobs(self, body, stream):
        body["output"][-1]["content"][0]["logprobs"] = stream

    def events(self, text, finish, usage):
        yield {"type": "response.created", "response": {"status": "in_progress"}}
        yield from ({"type": "response.output_text.delta", "delta": piece} for piece in _pieces(text))
        response = self.whole(text, finish, usage)
        yield {"type": f"response.{response['status']}", "response": response}


class Messages:
    def __init__(self):
        self.ending = []
        self.finishes = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}

    def messages(self, body):
        return _by_role([{"role": "system", "content": body.get("system", "")}, *body["messages"]])

    def usage(self, read, written, cached):
        caching = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": None}
        return {"input_tokens": read - cached, "output_tokens": written, **caching}

    def whole(self, text, finish, usage):
        content = [
            {"type": "thinking", "thinking": "Hmm."},
            *([{"type": "text", "text": text}] if text else []),
        ]
        return {"type": "message", "content": content, "stop_reason": self.finishes[finish], "usage": usage}

    def add_logprobs(self, body, stream):
        """This format has none."""

    def events(self, text, finish, usage):
        yield {"type": "message_start", "message": {"usage": usage and {**usage, "output_tokens": 1}}}
        yield {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hmm."}}
        yield {"type": "content_block_start", "content_block": {"type": "text", "text": ""}}
        for piece in _pieces(text):
            yield {"type": "content_block_delta", "delta": {"type": "text_delta", "text": piece}}
        written = usage and {"output_tokens": usage["output_tokens"]}
        yield {"type": "message_delta", "delta": {"stop_reason": self.finishes[finish]}, "usage": written}
        yield {"type": "message_stop"}


BY_PATH = {"completions": Chat(), "responses": Responses(), "messages": Messages()}
