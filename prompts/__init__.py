"""The prompt templates that ship with tagpipe, one TOML file each."""
