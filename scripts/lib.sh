# shellcheck shell=bash
# Shared by the set-up scripts.

# Downloads live outside the checkout, so that clones share them and a built binary survives a move.
# shellcheck disable=SC2034
tools=${MUSTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster}

fail() {
    echo "setup: $*" >&2
    exit 1
}

install_packages() {
    command -v apt-get >/dev/null || fail "install your system's equivalent of these Debian packages: $*"
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    echo "setup: installing $*" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}
