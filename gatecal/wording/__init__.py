"""All that is said to people about a record. Nothing here calculates a figure."""
