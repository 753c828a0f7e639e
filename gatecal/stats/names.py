"""The pool statistics by name, for code that must not import NumPy to know them."""

STATISTICS = ("top1", "first_contact", "entropy", "ratio", "support", "settled")
USES_BETA = ("first_contact", "entropy", "support", "settled")
USES_VECTORS = ("first_contact", "settled")
