import json
import shlex

import pytest
from typer.testing import CliRunner

from sealrun.cli import app
from sealrun.manifests.errors import BadInput
from tests.pools import read_items


@pytest.fixture
def saved(tmp_path):
    def saved(*records, name="items"):
        content = records[0]
        if isinstance(content, dict):
            content = "\n".join(map(json.dumps, records))
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@pytest.fixture
def read(saved):
    def read(*records, fields=None, columns=(), skip=(), **chat):
        return read_items(
            [saved(*records)], fields=fields, options=chat, columns=columns, skip=skip
        )

    return read


@pytest.fixture
def refusal(read):
    def refusal(*records, **options):
        with pytest.raises(BadInput) as caught:
            read(*records, **options)
        return f"{caught.value} {caught.value.mend}"

    return refusal


@pytest.fixture
def dry_run():
    def dry_run(path, flags="", expect=0):
        arguments = ["seal", str(path), "--dry-run", "--json", *shlex.split(flags)]
        ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert ran.exit_code == expect, ran.output
        return json.loads(ran.stdout)

    return dry_run
