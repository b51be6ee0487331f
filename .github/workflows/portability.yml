# The core's tests with other compilers and for other machines. The presets are in CMakePresets.json.
name: Portability

on:
  workflow_dispatch:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  core:
    name: ${{ matrix.preset }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - preset: clang
            packages: clang libc++-dev libc++abi-dev
          - preset: aarch64
            packages: g++-aarch64-linux-gnu qemu-user
          - preset: mingw
            packages: g++-mingw-w64-x86-64-posix wine wine64
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends ninja-build ${{ matrix.packages }}
      - run: cmake --workflow --preset ${{ matrix.preset }}
