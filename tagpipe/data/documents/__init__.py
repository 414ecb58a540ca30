"""A folder of Markdown, HTML and text files as a graph."""
