"""The class for each kind of study."""

from rrjax.matched.data.kinds.cohort import CohortData
from rrjax.matched.data.kinds.unmatched import UnmatchedData
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED, Kind
from rrjax.matched.data.matched_data import MatchedData

CLASSES: dict[Kind, type[MatchedData | UnmatchedData | CohortData]] = {
    MATCHED: MatchedData,
    UNMATCHED: UnmatchedData,
    COHORT: CohortData,
}
