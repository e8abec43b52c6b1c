"""One pass over a data set, with workers or without."""
