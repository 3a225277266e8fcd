"""Generic file input and output: formats, headers, values, limits and atomic writes."""
