#!/bin/sh
# Installs the system packages that the build lacks. Without apt, it names them.
set -eu
packages="g++ libeigen3-dev libhdf5-dev libhwy-dev nlohmann-json3-dev libgtest-dev libxxhash-dev"
if ! "${PYTHON:-python3}" -c 'import ensurepip, os, sysconfig, sys
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null; then
    packages="$packages python3-dev python3-venv"
fi

# For the report's tests, which skip without it. Ubuntu has Chromium only as a snap.
if [ "${1:-}" = --browser ] && grep -qs '^ID=debian' /etc/os-release; then
    packages="$packages chromium fonts-dejavu-core"
fi

# For the tests of CPUs without VNNI or AVX-512, which skip without it on a CPU that has them.
if [ "${1:-}" = --browser ] && grep -qsE 'vnni|avx512f' /proc/cpuinfo; then
    packages="$packages qemu-user"
fi

# For the tests of LiteRT's GPU accelerator.
if [ "${1:-}" = --vulkan ]; then
    packages="$packages libvulkan1 mesa-vulkan-drivers"
fi

if ! command -v apt-get >/dev/null; then
    echo "No apt here. Install your system's equivalents of: $packages"
    echo "The build downloads the C++ libraries that it does not find."
    exit 0
fi
missing=""
for package in $packages; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=""
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || { echo "As root, run: apt-get install$missing" >&2; exit 1; }
    sudo=sudo
fi
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
