# Builds a wheel and an archive of the binary for each platform, and keeps them with the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, name: linux-x86_64 }
          - { runner: ubuntu-22.04-arm, name: linux-aarch64 }
          - { runner: macos-15-intel, name: macos-x86_64 }
          - { runner: macos-15, name: macos-aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          rustup default 1.95
          pipx install maturin==1.12.6
      - name: Build the wheel
        working-directory: packaging
        run: maturin build --out ../dist
      - name: Follow the README with it
        run: packaging/check-wheel dist/*.whl
      - name: Pack the binary
        env:
          NAME: ${{ matrix.name }}
        run: tar -czf "dist/sentinel-$NAME.tar.gz" LICENSE -C target/dist sentinel sentinel-hook
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/
          if-no-files-found: error
