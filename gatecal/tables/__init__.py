"""Users' files in, typed and validated tables out; and the sheets that gatecal writes."""
