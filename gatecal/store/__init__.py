"""The folder that holds artifacts, records and promotions."""
