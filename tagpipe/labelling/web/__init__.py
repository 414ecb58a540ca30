"""`tagpipe review`: a server on the loopback address, and the page that it serves from static/."""
