"""A fit's file: a NumPy .npz archive of named arrays, with a JSON header.

Every name in it is written out in these modules, so no class's layout is part of the format. The manual's
page on matched results describes it. A change needs a new `VERSION`, and a fixture beside the old ones.
"""

FORMAT = "rrjax matched fit"
VERSION = 2  # version 1 had only matched data
FOLLOW_UP = ("time", "entry", "stratum", "person")  # among a cohort's rows
