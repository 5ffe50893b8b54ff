"""Numbers as programs and spreadsheets write them."""
