"""Tables, graph files, PyG objects and feature files."""
