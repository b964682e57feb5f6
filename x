#!/bin/sh
# `cargo xtask`, for a machine that may not yet have the C toolchain that cargo links with.
set -eu
cd "$(dirname "$0")"
if ! command -v cc >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends build-essential
fi
exec cargo xtask "$@"
