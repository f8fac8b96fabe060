"""The `dco` command: parse, call one library function, print."""
