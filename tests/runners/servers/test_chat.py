"""The demo's chat server on a tiny made-up Llama. `make conformance` runs the real one."""

import json
import socket
import threading
from contextlib import closing

import numpy as np
import pytest
import tokenizers

from sealrun.manifests.bundled.rows.demo_llama._llama import Llama
from sealrun.manifests.bundled.rows.demo_llama.chat import BadRequest, ChatEngine
from sealrun.protocols.openai.parsing.completions import read_completion
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.runners.agent.timing.client import Client
from sealrun.runners.servers._http import JsonServer
from tests.runners.servers.test_completions import IDS, VOCABULARY, models_in

pytestmark = pytest.mark.quick


def test_the_cache_changes_no_logit(tmp_path):
    whole, llama, cache = models_in(tmp_path)["base"](IDS), Llama(tmp_path), {}
    for part in (IDS[:3], IDS[3:6], IDS[6:]):
        logits = llama.next_logits(part, {}, cache)
    assert logits == pytest.approx(whole, abs=1e-4)


def test_it_streams_stops_and_refuses_as_our_parser_expects(tmp_path):
    models_in(tmp_path)
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"eos_token": "w0", "chat_template": "{{ messages[0].content }}"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with JsonServer(0, ChatEngine(tmp_path, 20).routes()) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def ask(text="w5 w9", **settings):
            body = {"messages": [{"role": "user", "content": text}], "max_tokens": 6, "seed": 1}
            with closing(
                Client(lambda: socket.create_connection(server.server_address), 1, "")
            ) as c:
                return c.request(
                    "POST", "/v1/chat/completions", json.dumps(body | settings).encode(), 60
                )

        whole, streamed = (read_completion(ask(stream=s).body) for s in (False, True))
        stop = " " + whole.answer.split()[3]
        stopped, long = read_completion(ask(stream=True, stop=stop).body), ask("w1 " * 20)
        parts = read_completion(ask([{"type": "text", "text": t} for t in ("w5", "w9")]).body)
        cut = read_completion(ask(stop=["x", stop]).body)
        image = ask([{"type": "image_url", "image_url": {"url": "data:,"}}])
        server.shutdown()
    assert (parts.answer, cut.answer, image.status) == (whole.answer, stopped.answer, 400)
    assert (streamed.streamed, streamed.answer, streamed.finish) == (True, whole.answer, "length")
    assert whole.usage == {"input_tokens": 2, "output_tokens": 6}
    assert (stopped.answer, stopped.finish) == (whole.answer.partition(stop)[0], "stop")
    assert ChatParser([]).parse(long.status, long.body, {}).ending == "too-long"


def byte_llama(folder):
    """The made-up model, with a token for each byte."""
    folder.mkdir()
    models_in(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<{n}>" for n in range(len(alphabet), VOCABULARY)])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "eos_token": "<256>",
        "chat_template": "",
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_an_echo_scores_each_token_given_those_before_it(tmp_path):
    engine = ChatEngine(folder := byte_llama(tmp_path / "model"), 200)
    prompt, llama = IDS * 20, Llama(folder)

    def ask(**body):
        return engine.complete_plainly(json.dumps({"temperature": 0, "max_tokens": 1} | body))

    (choice,) = ask(prompt=[prompt], echo=True, logprobs=1)["choices"]
    own, tops = (choice["logprobs"][key] for key in ("token_logprobs", "top_logprobs"))
    assert (len(own), len(tops), own[0], tops[0]) == (141, 141, None, None)
    for place in (1, 128, 129, 139, 140):
        logits = llama.next_logits(prompt[:place], {})
        wanted = logits - np.logaddexp.reduce(logits)
        assert max(tops[place].values()) == pytest.approx(wanted.max(), abs=1e-3)
        assert own[place] == pytest.approx(wanted[[*prompt, logits.argmax()][place]], abs=1e-3)
    plain, echoed = (ask(prompt="Hi", max_tokens=5, echo=e)["choices"][0] for e in (False, True))
    assert (echoed["text"], plain["logprobs"]) == ("Hi" + plain["text"], None)
    for wrong in (None, [], [[VOCABULARY]], IDS * 30):
        with pytest.raises(BadRequest):
            ask(prompt=wrong)
