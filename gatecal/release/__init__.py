"""From a new record to a served one: facts, the verdict, promotion, drift checks and publishing."""
