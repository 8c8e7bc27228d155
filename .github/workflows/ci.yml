# x86-64 Linux runs every suite and makes every package. The other systems then use those.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    env:
      UV_NO_CACHE: "1" # A second copy of PyTorch would fill the runner's disk.
    steps:
      - name: Install what ./dev needs
        run: |
          apt-get update
          apt-get install --yes ca-certificates curl g++ git make python3-dev python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - run: .ci/run
      - run: ./dev package --all
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist
      - uses: actions/upload-artifact@v4
        with:
          name: windows-suites
          path: |
            build/windows-x86_64/optim_*.exe
            build/windows-x86_64/liboptim.dll

  packages:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
        python: ["3.10", "3.14"]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - name: Train with the wheel and the jar
        run: |
          python -m pip install numpy
          python -m pip install --no-index --only-binary :all: --find-links dist liboptim
          python tests/packaging/train.py
          java -cp dist/liboptim-*.jar tests/packaging/Train.java

  source:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: made
      - name: Take the kernels from the source archive, since Halide has no wheel here
        if: runner.os == 'Linux'
        run: |
          tar -xf made/liboptim-*.*.?.tar.gz --strip-components=1 --wildcards '*/kernels'
      - run: ./dev example
      - run: ./dev package c python java
      - name: Run the suites
        if: runner.os == 'Linux'
        run: ./dev test -R '^(conformance|checkpoint|offload|python|torch|java)' -LE extended
      - name: Install from the checkout, and train
        run: |
          python -m pip install .
          python tests/packaging/train.py

  windows:
    needs: linux
    runs-on: windows-2022
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: windows-suites
          path: suites
      - name: Run the suites
        working-directory: tests/checkpoint
        run: |
          for suite in ../../suites/optim_*.exe; do "$suite" --gtest_brief=1; done
