name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            scripts/constraints.txt

      # The tests name their models, so a change to them may need another download.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface/hub
          key: huggingface-${{ hashFiles('tests/**/*.py', 'tagpipe/config/model_spec.py') }}
          restore-keys: huggingface-

      # On Linux pip would pick the CUDA build, which takes gigabytes of a small disk. scripts/setup keeps this one.
      - name: Install torch's CPU build
        run: |
          python -m venv .venv
          pipx run uv pip install --python .venv --torch-backend cpu --constraints scripts/constraints.txt torch

      - run: scripts/test

  lowest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml

      - uses: actions/cache/restore@v5
        with:
          path: ~/.cache/huggingface/hub
          key: huggingface-${{ hashFiles('tests/**/*.py', 'tagpipe/config/model_spec.py') }}
          restore-keys: huggingface-

      - name: Install the CPU build of the oldest torch
        run: |
          python -m venv .venv-lowest
          pipx run uv pip install --python .venv-lowest --torch-backend cpu "$(python scripts/lowest.py | grep '^torch==')"

      - run: scripts/test-lowest
