# The demo and the tests on each system, with the oldest and the newest Python. `.ci/run` is the full check, on Linux.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, macos-15-intel, windows-latest]
        python: ["3.11", "3.15"]
    steps:
      - name: Check files out as they are stored
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          # Some tests run earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install as a user would, with no compiler for cryptography
        run: python -m pip install --only-binary cryptography .
      - name: Run the demo
        run: agent-comm demo
        working-directory: ${{ runner.temp }}
      - name: Install the test tools
        run: python -m pip install -e ".[dev]"
      - name: Test what depends on the system
        if: runner.os != 'Linux'
        run: python -m pytest -m platform
      - name: Test everything that is quick
        if: runner.os == 'Linux'
        # With CI set, a test fails if its outside program is missing. Only `.ci/run` installs those.
        run: env -u CI python -m pytest -n 4 --dist worksteal -m "not long"
