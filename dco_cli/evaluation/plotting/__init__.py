"""What `plot` does with each kind of thing: it picks what to show, and hands that to a figure."""
