"""The commands as functions. Import them from `tagpipe`. Their options have the names of the flags."""
