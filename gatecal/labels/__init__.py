"""The ledger of labels, the rows that they are about, and how those are handed to people."""
