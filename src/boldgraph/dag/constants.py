"""Constants that planning needs too. This module imports nothing, so that planning stays fast."""

CV_FOLD_COUNT = 5  # folds of the penalties' cross-validation, and so the smallest group size that it accepts
