"""From scored rows to the figures of a record. No I/O."""
