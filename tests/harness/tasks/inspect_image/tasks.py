from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import includes


def sample(number, picture):
    content = [ContentText(text="Name this colour."), ContentImage(image=str(picture))]
    return Sample(id=number, input=[ChatMessageUser(content=content)], target=picture.stem)


@task
def colours():
    pictures = sorted(Path(__file__).parent.glob("*.png"))
    return Task(dataset=[sample(*one) for one in enumerate(pictures, 1)], scorer=includes())
