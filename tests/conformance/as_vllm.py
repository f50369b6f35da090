"""Runs beside vLLM: parses each command, and splits a reply with the parser that it names."""

import json
from pathlib import Path

from transformers import AutoTokenizer
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.reasoning import ReasoningParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

tokenizer = AutoTokenizer.from_pretrained("/models/base")
tags = "<think> </think> [THINK] [/THINK] [TOOL_CALLS] <|channel> <channel|>"
tokenizer.add_tokens(tags.split())
arguments, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(arguments.add_subparsers(dest="subparser"))
request, found = ChatCompletionRequest(messages=[{"role": "user", "content": "Well?"}]), {}
for name, case in json.loads(Path("/out/cases.json").read_text()).items():
    given = arguments.parse_args(case["command"][1:])
    serve.validate(given)
    found[name] = None
    if given.reasoning_parser:
        parser = ReasoningParserManager.get_reasoning_parser(given.reasoning_parser)
        # The harmony library splits gpt-oss's replies, by their token ids.
        if given.reasoning_parser != "openai_gptoss":
            found[name] = parser(tokenizer).extract_reasoning(case["reply"], request)
Path("/out/found.json").write_text(json.dumps(found))
