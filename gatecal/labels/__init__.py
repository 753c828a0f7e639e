"""The ledger of labels, and the queues whose rows it is about."""
