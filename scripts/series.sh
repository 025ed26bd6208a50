# Shared by apply-series and export-series; source it.
# shellcheck shell=bash source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
shopt -s nullglob

src=$build/qemu/patched/src
applied=$build/qemu/patched/series.sum

# git in the patched tree, also on a machine where git has no identity.
in_tree() {
    git -C "$src" -c "user.name=$(git config user.name || echo Halite)" \
        -c "user.email=$(git config user.email || echo halite@localhost)" "$@"
}

series_sum() {
    cat /dev/null "$top"/qemu-patches/*.patch | sha256sum
}

# Record that the tree and the series now say the same.
mark_in_step() {
    in_tree tag -f exported >/dev/null
    series_sum >"$applied"
}
