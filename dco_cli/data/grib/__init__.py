"""GRIB files as lazy datasets, read with ecCodes.

`messages` reads each message's header and, later, its values. `geometry` says where those values lie. `naming` sorts
the messages into variables, `totals` takes running totals of precipitation apart, and `datasets` lays each variable out
by member, time and level.

Importing any of them imports ecCodes, which is the `grib` extra.
"""
