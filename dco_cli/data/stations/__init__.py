"""Lists of points, and the reports of stations, as people save them."""
