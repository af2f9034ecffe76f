# What the scripts beside this one share. Each keeps what it downloads in a folder of its own, apart from Debian's packages.
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
PYTHON=${PYTHON:-python3}

# require PROGRAM PACKAGES...: install Debian's packages if the program is missing.
require() {
    command -v "$1" >/dev/null && return
    local sudo=$([[ $EUID == 0 ]] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 "${@:2}" >/dev/null
}

# tools FOLDER PACKAGES...: make FOLDER/tools, an environment of this machine with those packages.
tools() {
    [[ -e $1/tools/bin/python ]] || "$PYTHON" -m venv "$1/tools"
    "$PYTHON" -m pip --python "$1/tools/bin/python" install --quiet --disable-pip-version-check "${@:2}"
}

# wheels FOLDER OPTIONS...: install what setup.cfg asks for on another system. pip would read its markers for this one.
wheels() {
    local index=${PIP_INDEX_URL:-$("$PYTHON" -m pip config get global.index-url 2>/dev/null)} # uv does not ask pip
    "$1/tools/bin/uv" pip install --quiet --python "$1/tools/bin/python" --only-binary numba,llvmlite,numpy,h5py,onnx \
        ${index:+--default-index "$index"} --requirements setup.cfg "${@:2}"
}
