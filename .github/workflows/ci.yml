name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # The checks install Debian's Chromium and TeX Live.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      # The checks build an environment with Python 3.8 and torch 1.10.
      - uses: mamba-org/setup-micromamba@v2
        with:
          download-micromamba: true
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
