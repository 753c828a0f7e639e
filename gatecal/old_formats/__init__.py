"""What earlier releases stored, turned into today's values. Each module serves the subject that it is named after.

The runtime imports some of them, so this file imports none.
"""
