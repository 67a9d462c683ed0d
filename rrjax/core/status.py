"""How a fit ended. Inside `jit` nothing raises, so every method returns one of these codes."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of one fit. Only `OK` comes with estimates."""

    OK = 0
    SEPARATED = 1
    NOT_IDENTIFIED = 2
    NOT_CONVERGED = 3
    NUMERICAL_FAILURE = 4
    RAISED = 5

    @property
    def message(self) -> str:
        """What the code means, in words."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "fitted",
    Status.SEPARATED: "the likelihood has no finite maximum (separation)",
    Status.NOT_IDENTIFIED: "some columns are linear combinations of others",
    Status.NOT_CONVERGED: "the precision that was asked for was not reached",
    Status.NUMERICAL_FAILURE: "the calculation gave a value that is not finite",
    Status.RAISED: "a method in ordinary Python raised an exception",
}
