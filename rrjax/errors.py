"""The errors and warnings that rrjax raises."""


class RrjaxError(Exception):
    """Base of every error that the user's input can cause."""


class DataError(RrjaxError, ValueError):
    """The data cannot be analysed as given."""


class SettingsError(RrjaxError, ValueError):
    """An option is unknown, out of range, or one that the method cannot honour."""


class EstimationError(RrjaxError):
    """No estimate can be reported for these data."""


class SeparationError(EstimationError):
    """The likelihood has no finite maximum."""


class NotIdentifiedError(EstimationError):
    """Some columns are linear combinations of others."""


class ConvergenceError(EstimationError):
    """The algorithm did not reach the precision that was asked for."""


class StoreError(RrjaxError):
    """A study folder or a saved model cannot be read or written."""


class RrjaxWarning(UserWarning):
    """The result stands, but part of the input was left out or part of the output withheld."""


class OutsideWarning(RrjaxWarning):
    """Some rows are unlike those that the model was fitted on, so their predictions cannot be trusted."""
