"""From the replies of a run to its metrics."""


class Grader:
    pass
