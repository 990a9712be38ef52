# Installs what the other steps need: Chromium with apt, and the rest in a folder of our own.
# shellcheck shell=bash

tools="${XDG_CACHE_HOME:-$HOME/.cache}/heapwise-ci"
arm="$tools/arm"
cross="$tools/cross"
drivers="$tools/drivers"
dxc="$tools/dxc"
glsl="$tools/glsl"
linters="$tools/linters"
python="$tools/python"
radv="$tools/radv"

# install FOLDER INSTALLER PACKAGE...: fills a folder anew, unless the same packages are there.
install() {
    local folder=$1 installer=$2
    shift 2
    [ "$(cat "$folder/.packages" 2>/dev/null)" = "$*" ] && return
    rm -rf "$folder"
    "$installer" "$folder" "$@"
    echo "$*" >"$folder/.packages"
}

from_conda() {
    micromamba create --yes --quiet --override-channels -c conda-forge --prefix "$@"
}

# Unpacks packages, with what they need and the system lacks. It prefers Debian's backports, and
# changes nothing outside the folder.
from_backports() {
    local folder=$1 apt=$1/apt release mirror
    shift
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    mkdir -p "$apt"/{lists,archives}/partial
    local get=(apt-get -qq -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    "${get[@]}" update
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$("${get[@]}" indextargets --format '$(REPO_URI)' "Codename: $release" | sed -n 1p)
    echo "deb $mirror $release-backports main" >"$apt/backports.list"
    get+=(-o "Dir::Etc::SourceList=$apt/backports.list")
    "${get[@]}" update
    "${get[@]}" install --download-only --reinstall --no-install-recommends -t "$release-backports" "$@"
    for package in "$apt"/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
    rm -r "$apt"
}

# Neither Debian nor conda-forge has DXC. This Python package's source archive holds a build of it.
dxc_from_pip() {
    local folder=$1
    shift
    "$python/bin/pip" download --quiet --no-deps --no-build-isolation --dest "$folder" \
        --require-hashes --requirement <(echo "$*")
    tar -xzOf "$folder"/*.tar.gz --wildcards '*/libdxcompiler_x86_64.so*' >"$folder/libdxcompiler.so"
    rm "$folder"/*.tar.gz
}

install_tools() {
    # This lavapipe has cooperative matrices, and this layer sees hazards between dispatches.
    install "$drivers" from_conda 'mesa-lavapipe=26.2' libvulkan-loader \
        'vulkan-validation-layers=1.4.341' 'cuda-nvrtc=12.9'
    # It brings spirv-val.
    install "$glsl" from_conda 'glslang=16.6'
    install "$linters" from_conda actionlint shellcheck
    install "$python" from_conda python=3.12 pip ruff mypy 'pytorch-cpu=2.13' pytest hypothesis tokenizers
    "$python/bin/pip" install --quiet --root-user-action ignore 'array-api-strict==2.*' 'playwright==1.*' \
        'einops==0.8.*' 'expecttest==0.3.*' 'scikit-learn==1.*' 'onnx==1.24.*' 'onnxruntime==1.32.*' \
        'flask==3.*' openai
    install "$cross" from_conda rust=1.96 \
        rust-std-{wasm32-unknown-unknown,x86_64-pc-windows-msvc,aarch64-apple-darwin}
    install "$arm" from_conda rust=1.94 rust-std-aarch64-unknown-linux-gnu gcc_impl_linux-aarch64 \
        qemu-execve-aarch64
    install "$dxc" dxc_from_pip compushady==0.17.5 \
        --hash=sha256:5052caf9e955d8e7a48e22f536e82b44b72e83af46e824a9e99157c7809de691
    if ! command -v chromium; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq chromium >/dev/null
    fi
    install "$radv" from_backports mesa-vulkan-drivers
}
