"""From files to canonical fields, data sets and sample windows."""
