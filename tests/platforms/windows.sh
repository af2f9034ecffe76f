#!/usr/bin/env bash
# Runs Python for Windows under wine, with these arguments. The first call sets it up, on x86-64 Debian.
set -euo pipefail
source "$(dirname "$0")/common.sh"
home=$PWD/.venv-windows

if [[ ! $home/installed -nt setup.cfg ]]; then
    require wine wine wine64
    require ld binutils
    tools "$home" uv py-rattler
    [[ -e $home/python/python.exe ]] || "$home/tools/bin/python" tests/platforms/fetch_python.py "$home/python"
    rm -f "$home/python/DLLs/_wmi.pyd" # it calls a function that wine 8 lacks, and Python does without it
    # Wine 8 lacks the source of random bytes that Rust asks for, as in ruff and safetensors. This forwards to an older one.
    echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" >"$home/random.def"
    ld -m i386pep --shared --entry 0 "$home/random.def" -o "$home/python/Library/bin/bcryptprimitives.dll"
    wheels "$home" --target "$home/python/Lib/site-packages" --python-version 3.12 --python-platform windows \
        --extra dev pip
    # Wine 8 lacks this function too, and shutil does without it.
    echo "import _winapi; del _winapi.CopyFile2" >"$home/python/Lib/site-packages/wine.pth"
    touch "$home/installed"
fi

# NumPy needs Microsoft's own C runtime, which came with Python. Mono and Gecko are not needed.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH="Z:$home/python/Library/bin" PYTHONPATH="Z:$PWD"
# There is no display, and on Windows Matplotlib takes one for granted. A notebook's own backend overrides this file.
echo "backend: agg" >"$home/matplotlibrc"
export MATPLOTLIBRC="Z:$home/matplotlibrc"
# Into a pipe, Python writes in the code page of Windows, which lacks most characters.
wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat
