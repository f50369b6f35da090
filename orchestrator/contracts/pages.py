"""What a task adds to a report."""


class Pages:
    pass
