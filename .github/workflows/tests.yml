name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-jax, test-torch, docs]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}

  installed:
    name: Install and run outside the checkout
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install build twine
      - run: python -m build
      - run: python -m twine check --strict dist/*
      - run: python -m pip install "$(echo dist/*.whl)[cli]"
      - run: dynamic-kernels surrogate fit "$GITHUB_WORKSPACE/tests/fixtures/results/data/wave.npz" --steps 0
        working-directory: ${{ runner.temp }}
      - run: python -m pip install "$(echo dist/*.whl)[experiments]"
      - run: dynamic-kernels artificial --quick --out artificial
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: dist/
