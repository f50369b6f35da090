"""What a task adds to the board."""


class BoardExtras:
    pass
