"""Tables and sheets that gatecal writes."""
