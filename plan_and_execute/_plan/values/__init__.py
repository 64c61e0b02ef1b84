"""Tools' values: as text, tables and media, told apart, cut to size and cleared of keys."""
