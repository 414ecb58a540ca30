"""Files, catalogue names and Python objects to a `TextGraph`; its domains and its splits."""
