"""Reading a reply as GitHub does, and acting on it as its author would."""

import re
import tomllib

from markdown_it import MarkdownIt


def fences(reply, language="text"):
    tokens = MarkdownIt().parse(reply)
    return [one.content for one in tokens if one.type == "fence" and one.info == language]


def prose(reply):
    """What is in no code, where a name would be a mention."""
    inline = (child for one in MarkdownIt().parse(reply) for child in one.children or ())
    return " ".join(child.content for child in inline if child.type != "code_inline")


def apply(reply, row_file):
    """Puts the reply's lines into the row, each within its table if that is there already."""
    text, blocks = row_file.read_text(), fences(reply, "toml")
    assert blocks, reply
    for block in blocks:
        head, _, lines = block.partition("\n")
        for key in re.findall(r"^\w+(?= =)", block, re.M):
            text = re.sub(rf"(?m)^{key} =.*\n", "", text)
        if not head.startswith("["):
            text = block + text
        elif f"{head}\n" in text and not head.startswith("[["):
            text = text.replace(f"{head}\n", f"{head}\n{lines}")
        else:
            text += f"\n{block}"
    tomllib.loads(text)
    row_file.write_text(text)
