"""Chat items as people have them."""

import pytest

from sealrun.manifests.errors import BadInput
from tests.pools import questions_of

pytestmark = pytest.mark.quick
USER = {"role": "user", "content": "Why?"}
CHOICES = ["Red", "Green", "Blue"]


@pytest.mark.parametrize(
    ("record", "fields", "targets"),
    [
        ({"input": "Why?", "target": "So", "metadata": {"state": "x"}}, {}, ["So"]),
        ({"input": [USER], "ideal": ["So", 7]}, {}, ["So", "7"]),
        ({"input": [USER | {"id": "x", "name": None}], "target": 0, "split": "test"}, {}, ["0"]),
        ({"input": [USER | {"content": [{"type": "text", "text": "Why?"}]}]}, {}, []),
        ({"question": "Why?", "answer": "So"}, {"input": "question", "target": "answer"}, ["So"]),
        ("Input,Ideal\nWhy?,007\n", {}, ["007"]),
        ("q,target\nWhy?,\"['a', 'b']\"\n", {"input": "q"}, ["a", "b"]),
    ],
)
def test_each_shape_is_sent_as_it_is_and_sealed_to_read_the_same(read, record, fields, targets):
    (item,) = read(record, fields=fields)
    assert (item.id, item.messages, item.target) == ("1", [USER], targets)
    assert (
        questions_of(item.line())[0].line() == read(item.line().decode())[0].line() == item.line()
    )


def test_other_settings_make_another_pool_of_the_same_items(read):
    settings = [{"scorer": "includes"}, {"max_tokens": 9}, {"system": "Be brief."}, {}]
    items = [read({"input": "Why?", "target": "So"}, **one)[0] for one in settings]
    assert len({item.line() for item in items}) == 4
    assert len({item.content() for item in items}) == 1
    assert items[2].messages == [{"role": "system", "content": "Be brief."}, USER]
    assert "brief" not in items[2].sealrun.public.model_dump_json()


@pytest.mark.parametrize("target", ["B", "b", "green"])
def test_choices_are_listed_and_a_target_may_name_one_in_any_way(read, target):
    (item,) = read({"input": "Why?", "choices": CHOICES, "target": target})
    assert item.target == ["B"]
    assert item.messages[0]["content"].startswith("Why?\n\nA) Red\nB) Green\nC) Blue\n")


@pytest.mark.parametrize(
    ("record", "chat", "said"),
    [
        ({"question": "Why?", "answer": "1"}, {"scorer": "number"}, "--field input=COLUMN"),
        ({"question": "Why?", "answer": "1"}, {}, "--field input=COLUMN"),
        ({"input": "Why?", "answer": "1"}, {}, "--field target=answer"),
        ({"input": "Why?"}, {"scorer": "exact"}, "no item has a target"),
        ({"input": "Why?", "target": "many"}, {"scorer": "number"}, "holds no number"),
        ({"input": "Why?", "target": "D", "choices": CHOICES}, {}, "none of its choices"),
        ({"input": "Why?", "target": {"a": 1}}, {}, "must be a text"),
        ({"input": [USER | {"content": [{"image": "a.png"}]}]}, {}, "not text"),
        ({"input": [USER | {"role": "tool"}]}, {}, "Inspect or lm-eval"),
        ({"input": "Why?"}, {"scorer": "exakt"}, "Did you mean 'exact'"),
        ({"input": "Why?"}, {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_mistake_is_named(read, record, chat, said):
    with pytest.raises(BadInput) as caught:
        read(record, **chat)
    assert said in f"{caught.value} {caught.value.mend}"
