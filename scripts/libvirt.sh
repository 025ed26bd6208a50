# Shared by build-libvirt and test-libvirt; source it.
# shellcheck shell=bash source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

export CCACHE_DIR=${CCACHE_DIR:-$build/ccache}
lib=usr/lib/x86_64-linux-gnu

# Unpack the distribution's source of libvirt version $1 in $2/src, and configure it in $2/obj.
# The remaining arguments are for meson.
configure_libvirt() {
    # As Debian configures it, in all that the QEMU driver and virsh can notice
    local options=(--prefix=/usr --sysconfdir=/etc --localstatedir=/var "--libdir=/$lib"
        --libexecdir=/usr/lib/libvirt --buildtype=plain --auto-features=disabled
        "-Dc_args=-O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2" -Drunstatedir=/run
        -Dinit_script=none -Dno_git=true -Dremote_default_mode=legacy -Dtls_priority=NORMAL
        -Dqemu_{user,group}"=libvirt-qemu" "-Dqemu_moddir=/$lib/qemu" -Dqemu_datadir=/usr/share/qemu
        -D{driver_libvirtd,driver_qemu,driver_remote,capng,json_c,libnl,readline,selinux}"=enabled")

    rm -rf "$2"/{src,obj}
    mkdir -p "$2"
    dpkg-source --extract --no-copy --no-check "$build/libvirt/$1"/debian/*.dsc "$2/src" >/dev/null
    meson setup "${options[@]}" "${@:3}" "$2/obj" "$2/src" >"$2/setup.out" ||
        { cat "$2/setup.out"; die "meson failed"; }
}

# Apply the series for libvirt version $1 to $2/src.
patch_libvirt() {
    local patch
    for patch in "$top/virt/patches/$1"/*.patch; do
        patch -s -d "$2/src" -p1 <"$patch" || die "${patch##*/} does not apply"
    done
}
