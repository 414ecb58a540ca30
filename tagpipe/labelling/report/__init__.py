"""A project's summary in sentences, in the terminal and as a page."""
