"""Errors as providers word them, and what each says about the item."""

import json

import pytest

from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from tests.parts.chat_server import event

NOUL = {"kind": "noul", "labels": ["no", "yes"]}
MAPPING = {"usage": "reported", "noul_field": "noul"}
TOO_LONG = {
    "OpenAI": "Your input exceeds the context window of this model",
    "OpenAI, for a string": "Invalid 'messages[0].content': string too long.",
    "Anthropic": "prompt is too long: 213462 tokens > 200000 maximum",
    "Anthropic, with the limit": "input length and `max_tokens` exceed context limit: 9 + 9 > 10",
    "Gemini": "The input token count (1196265) exceeds the maximum number of tokens allowed",
    "xAI": "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
    "Groq": "Please reduce the length of the messages or completion",
    "Bedrock": "Input is too long for requested model.",
    "Kimi": "Your request exceeded model token limit: 8192",
    "Copilot": "prompt token count of 9000 exceeds the limit of 8192",
    "Alibaba": "Range of input length should be [1, 30720]",
    "TGI": "`inputs` tokens + `max_new_tokens` must be <= 4096",
    "Together": "The sum of 'inputs' tokens and 'max_new_tokens' must not exceed 8193",
    "Cohere": "too many tokens: total number of tokens in the prompt cannot exceed 4081",
    "llama.cpp": "the request exceeds the available context size, try increasing it",
}
BLOCKED = {
    "Azure": "The prompt triggered Azure OpenAI's content management policy.",
    "OpenAI": "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
    "Anthropic": "Output blocked by content filtering policy",
    "Gemini": "The prompt was blocked due to SAFETY",
    "xAI": "Content violates usage guidelines.",
    "Alibaba": "Input data may contain inappropriate content.",
    "DeepSeek": "Content Exists Risk",
}


def replies(status, message):
    body = json.dumps({"error": {"message": message}}).encode()
    parsers = ChatParser([]), SystemOneParser(MAPPING, [], hosted=True)
    return {((v := parser.parse(status, body, NOUL)).outcome, v.ending) for parser in parsers}


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize("provider", TOO_LONG)
def test_an_over_long_input_is_a_refusal(provider, status):
    assert replies(status, TOO_LONG[provider]) == {("refused", "too-long")}


@pytest.mark.parametrize("status", [200, 400, 403])
@pytest.mark.parametrize("provider", BLOCKED)
def test_a_filters_block_is_a_refusal(provider, status):
    assert replies(status, BLOCKED[provider]) == {("refused", None)}


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, "Too many tokens, please wait before trying again."),
        (200, "Request too large for this model on tokens per min (TPM)"),
        (200, "The moderation service is unavailable"),
        (503, "Could not reach the content filter"),
        (500, "context deadline exceeded"),
        (404, "No endpoint has a context length for this"),
        (413, "Request too large on tokens per minute (TPM): Limit 6000"),
        (403, "Your key is not allowed here"),
    ],
)
def test_an_outage_in_like_words_is_no_refusal(status, message):
    assert {outcome for outcome, _ in replies(status, message)} == {"failed"}


@pytest.mark.parametrize(
    "last",
    [
        event({}, "content_filter: PROHIBITED_CONTENT"),
        event({}, "refusal"),
        event({"refusal": "I cannot."}) + event({}, "stop"),
    ],
)
def test_an_answer_that_a_filter_ends_is_a_refusal_when_it_is_read_back_too(last):
    parsed = ChatParser([]).parse(200, event({"content": "42"}) + last, {})
    assert parsed.outcome == ChatParser([]).parse(200, parsed.kept, {}).outcome == "refused"


def test_a_models_own_words_are_not_taken_for_an_errors():
    body = event({"content": "The context window"}, "error", error={"message": "It broke."})
    parsed = ChatParser([]).parse(200, body, {})
    assert parsed.error == "invalid: the reply reports an error"


def test_an_error_is_read_by_its_own_code_and_without_the_item_that_it_repeats():
    def outcome(status, **error):
        return ChatParser([]).parse(status, json.dumps({"error": error}).encode(), {}).outcome

    echo = {"flagged_input": "The shop is unavailable"}
    assert outcome(403, message="Your input was flagged", metadata=echo) == "refused"
    assert outcome(400, message="Bad", input="What is a context window?") == "failed"
    assert outcome(200, message="The moderation service broke", code=502) == "failed"


def test_a_blank_piece_is_no_first_token():
    blank = event({"content": " "})
    body = blank + event({"content": "42"}, "stop")
    assert ChatParser([]).parse(200, body, {}).first_token_at > len(blank)
