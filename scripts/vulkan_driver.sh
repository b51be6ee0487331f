#!/bin/sh
# Gives the tests of LiteRT's GPU accelerator a Vulkan driver: the system's if LiteRT takes it, else
# Debian's, else conda-forge's in .venv/vulkan. Mesa 22, which Debian 12 has, lacks a feature that
# LiteRT needs. Without any of them, those tests skip.
set -eu
folder="$PWD/.venv/vulkan"
probe='from layerdiff.targets.litert.gpu_driver import find_gpu; find_gpu()'
serves() { .venv/bin/python -c "$probe" >/dev/null 2>&1; }

[ -d "$folder" ] && exit 0
serves && exit 0
sh scripts/system_packages.sh --vulkan
serves && exit 0

if ! command -v micromamba >/dev/null; then
    echo "LiteRT finds no Vulkan driver, so its GPU tests will skip. With micromamba, one is installed."
    exit 0
fi
micromamba create --quiet --yes --prefix "$folder" --channel conda-forge mesa-lavapipe || {
    rm -rf "$folder"
    exit 1
}
