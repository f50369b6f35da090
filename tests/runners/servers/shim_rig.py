"""The real shim and engine on loopback, over a made-up tokenizer and made-up models."""

import http.client
import json
import random
import threading
from contextlib import ExitStack, closing
from string import ascii_uppercase

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from sealrun.manifests.bundled.rows.demo_llama.completions import Engine
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.prompting import protocol_of
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.servers._http import JsonServer
from sealrun.tasks.jevbench.shim.server.decider import Decider
from sealrun.tasks.jevbench.tables import DecisionTables

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[answer]{{ '\\n' }}{% endif %}"
)
CODES = ["AA", "AB", "AD", "AE", "BA", "BB"]
NOUL = {"type": "noul", "instructions": "Is it?"}


def choice(count):
    return {"type": "choice", "criteria": {f"o{n}": None for n in range(count)}}


def write_tokenizer(folder, spaced=ascii_uppercase, template=TEMPLATE, **settings):
    """One token for each byte, for each of CODES, and for a space with each of `spaced`."""
    merges = [("Ġ", letter) for letter in spaced] + [tuple(code) for code in CODES]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.enable_truncation(16)  # As some real files do.
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "chat_template": template} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer.no_truncation()
    return tokenizer


def made_up_model(seed):
    def logits(ids):
        draw = random.Random(f"{seed} {ids}")
        return [draw.uniform(-2, 2) for _ in range(400)]

    return logits


def row_with(engine_port=8000, **shim):
    return Row.model_validate(
        {
            "weights": [{"name": "base", "path": "base"}],
            "serve": {"command": ["engine"], "port": engine_port},
            "shim": {"model": "tuned", "base_model": "base", "tokenizer": "base"}
            | {"context_limit": 2000}
            | shim,
        }
    )


class Rig(ExitStack):
    """Tests script the engine through `models` and `engine.routes`."""

    def __init__(self, folder, engine_limit=2000, **shim):
        super().__init__()
        self.tokenizer = write_tokenizer(folder / "base")
        self.models = {"base": made_up_model(1), "tuned": made_up_model(2)}
        self.completions = []
        engine = Engine(self.models, folder / "base" / "tokenizer.json", engine_limit)
        self.engine = self._serve(engine.routes())
        self.change_requests(lambda request: self.completions.append(dict(request)))
        self.shim = self._serve({})
        self.row = row_with(self.engine.server_address[1], port=self.shim.server_address[1], **shim)
        self.table = DecisionTables.of(self.row).shim
        self.settings = protocol_of(self.row).serving.settings(folder) | {
            "tokenizer_folder": folder / "base"
        }
        self.audit_file = folder / "audit.jsonl"
        self.decider = Decider(self.settings, self.audit_file)
        self.shim.routes = self.decider.routes()

    def _serve(self, routes):
        server = self.enter_context(JsonServer(0, routes))
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        self.callback(server.shutdown)
        return server

    def wrap_engine(self, wrapper, route=("POST", "/v1/completions")):
        inner = self.engine.routes[route]
        self.engine.routes[route] = lambda body: wrapper(inner, body)

    def change_requests(self, change):
        def changed(inner, body):
            change(request := json.loads(body))
            return inner(json.dumps(request).encode())

        self.wrap_engine(changed)

    def change_replies(self, change):
        def changed(inner, body):
            change(reply := inner(body))
            return reply

        self.wrap_engine(changed)

    def call(self, port, method, route, body):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(method, route, body if method == "POST" else None)
            reply = connection.getresponse()
            return Exchange(reply.status, reply.read(), None)

    def ask(self, state="rain", **questions):
        body = json.dumps({"state": state, "questions": questions or {"decision": NOUL}})
        exchange = self.call(self.table.port, "POST", "/v1/systemone", body.encode())
        return exchange.status, json.loads(exchange.body)

    def audit(self):
        return [json.loads(line) for line in self.audit_file.read_text().splitlines()]


def top_logprobs(reply):
    return reply["choices"][0]["logprobs"]["top_logprobs"][0]
