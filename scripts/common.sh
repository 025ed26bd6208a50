# Shared by the build scripts; source it.
# shellcheck shell=bash

set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$top/build
export PATH=$build/venv/bin:$PATH:/usr/sbin:/sbin

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Print the URL of the Debian mirror that this machine uses.
debian_mirror() {
    local mirror
    # shellcheck disable=SC2016  # apt expands the field
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [ -n "$mirror" ] || die "apt has no index from a Debian mirror: run 'apt-get update'"
    echo "$mirror"
}

# Print the suite from which this Debian release gets libvirt version $1.
get_libvirt_suite() {
    case $1 in
    11.3) sed -n '/^VERSION_CODENAME=/ { s/.*=//; s/bookworm/&-backports/; p }' /etc/os-release ;;
    12.9) echo trixie-backports ;;
    *) die "the libvirt version must be 11.3 or 12.9, got '$1'" ;;
    esac
}

# Create a private apt state in directory $1, for the space-separated suites $2, architecture $3
# and the source types in the remaining arguments.  The machine's own sources are not modified.
private_apt_init() {
    local apt=$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror suite type

    mirror=$(debian_mirror)
    mkdir -p "$apt/lists/partial" "$apt/cache"
    for type in "${@:4}"; do
        for suite in $2; do
            echo "$type [signed-by=$keyring] $mirror $suite main"
        done
    done >"$apt/sources.list"
    printf 'APT::%s "%s";\n' Architecture "$3" Architectures "$3" >"$apt/apt.conf"
    private_apt "$apt" update
}

# Run apt-get with the state in directory $1, which also receives the downloads.
private_apt() {
    (cd "$1" && apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o Dir::State::status=/dev/null \
        -o APT::Sandbox::User=root -o Acquire::Languages=none -c apt.conf "${@:2}")
}
