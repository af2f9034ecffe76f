#!/usr/bin/env bash
# Runs Python for 64-bit ARM Linux under qemu, with these arguments. The first call sets it up, on Debian.
set -euo pipefail
source "$(dirname "$0")/common.sh"
home=$PWD/.venv-arm

# emulate PROGRAM SCRIPT: write a script that runs the program under qemu.
emulate() {
    cat >"$2" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$home/root" -0 "\$0" "$1" "\$@"
SCRIPT
    chmod +x "$2"
}

if [[ ! $home/installed -nt setup.cfg ]]; then
    require qemu-aarch64 qemu-user
    tools "$home" uv

    # With lists and a status of its own, apt downloads Python and all that it needs, and leaves this system alone.
    mkdir -p "$home"/apt/{lists,archives}/partial "$home/root"
    touch "$home/apt/status"
    apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true
        -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$home/apt" -o "Dir::State::Lists=$home/apt/lists"
        -o "Dir::State::Status=$home/apt/status"
    )
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6 >/dev/null
    for package in "$home"/apt/archives/*.deb; do dpkg -x "$package" "$home/root"; done
    [[ -e $home/root/lib ]] || ln -s usr/lib "$home/root/lib"

    version=$(readlink "$home/root/usr/bin/python3")
    wheels "$home" --target "$home/site" --python-version "${version#python}" --python-platform aarch64-manylinux_2_28 \
        --extra onnx --extra viz hypothesis pytest

    # Python takes its script for its own program, so that the processes which it starts are emulated too.
    emulate "$home/root/usr/bin/python3" "$home/root/usr/bin/python"
    if [[ $(head -c 2 "$home/site/bin/ruff") != '#!' ]]; then
        mv "$home"/site/bin/ruff{,.arm}
        emulate "$home"/site/bin/ruff{.arm,}
    fi
    mkdir -p "$home/root/usr/lib/python3/dist-packages"
    printf '%s\n' "$home/site" "$PWD" >"$home/root/usr/lib/python3/dist-packages/minigrad.pth"
    touch "$home/installed"
fi

exec "$home/root/usr/bin/python" "$@"
