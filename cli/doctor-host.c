/*
 * halite doctor's checks of the host
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "cli/doctor-host.h"

#include <errno.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/domain.h"
#include "cli/qemu-conf.h"
#include "virt/apparmor.h"
#include "virt/paths.h"

/* The first versions that have /dev/userfaultfd, and that pass it to QEMU */
#define KERNEL_VERSION_MIN "6.1"
constexpr unsigned long LIBVIRT_VERSION_MIN = 10001000;

#define SEABIOS_PATH "/usr/share/seabios/bios-256k.bin"
#define SEABIOS_VERSION_PREFIX "-debian-" /* in the ROM image */
#define SEABIOS_VERSION_MIN "1.16.3"

#define USERFAULTFD_PATH "/dev/userfaultfd"
#define USERFAULTFD_SYSCTL_PATH "/proc/sys/vm/unprivileged_userfaultfd"
#define QEMU_CONF_PATH "/etc/libvirt/qemu.conf"
#define APPARMOR_RULES_PATH \
    VIRT_APPARMOR_DIRECTORY "abstractions/libvirt-qemu.d/halite"
#define APPARMOR_DOMAIN_RULES_PATH \
    VIRT_APPARMOR_DIRECTORY VIRT_APPARMOR_DOMAIN_RULES
#define REMEDY_REINSTALL "reinstall the package, or run 'make install'"

static bool file_matches(const char *path, const char *pattern)
{
    g_autofree char *text = nullptr;

    return g_file_get_contents(path, &text, nullptr, nullptr) &&
           g_regex_match_simple(pattern, text, G_REGEX_MULTILINE, 0);
}

void cli_doctor_check_kernel(CliDoctor *doctor)
{
    struct utsname host;

    uname(&host);
    cli_doctor_add_finding(doctor,
                           strverscmp(host.release, KERNEL_VERSION_MIN) >= 0
                               ? nullptr
                               : "boot a newer kernel",
                           "Linux %s; " KERNEL_VERSION_MIN " is the minimum",
                           host.release);
}

void cli_doctor_check_libvirt(CliDoctor *doctor)
{
    unsigned long version = 0;

    virConnectGetLibVersion(doctor->connection, &version);
    cli_doctor_add_finding(
        doctor,
        version >= LIBVIRT_VERSION_MIN
            ? nullptr
            : "upgrade libvirt; for Debian 12, from bookworm-backports",
        "%lu.%lu.%lu; " CLI_LIBVIRT_REQUIREMENT, version / 1000000,
        version / 1000 % 1000, version % 1000);
}

/* Return true if qemu.conf sets the list @key and @element is not in it. */
static bool qemu_conf_list_omits(const char *key, const char *element)
{
    g_autofree char *pattern = g_strdup_printf(
        "^\\s*%s\\s*=\\s*\\[(?:#.*+|(?!%s)[^]#])*+\\]", key, element);

    return file_matches(QEMU_CONF_PATH, pattern);
}

void cli_doctor_check_userfaultfd(CliDoctor *doctor)
{
    if (file_matches(USERFAULTFD_SYSCTL_PATH, "^1")) {
        cli_doctor_add_finding(doctor, nullptr,
                               "available to unprivileged users");
    } else if (access(USERFAULTFD_PATH, F_OK)) {
        cli_doctor_add_finding(doctor, "boot a kernel with CONFIG_USERFAULTFD",
                               "no " USERFAULTFD_PATH
                               ", so restores are not lazy");
    } else if (doctor->connection &&
               !cli_connection_is_system(doctor->connection)) {
        bool ok = !access(USERFAULTFD_PATH, R_OK | W_OK);

        cli_doctor_add_finding(
            doctor,
            ok ? nullptr : "as root: setfacl -m u:USER:rw " USERFAULTFD_PATH,
            "you may%s open " USERFAULTFD_PATH, ok ? "" : " not");
    } else if (access(QEMU_CONF_PATH, R_OK) && errno == EACCES) {
        cli_doctor_add_finding(doctor, CLI_REMEDY_RUN_AS_ROOT,
                               "cannot read " QEMU_CONF_PATH);
    } else if (qemu_conf_list_omits("namespaces", "mount")) {
        cli_doctor_add_finding(
            doctor, "put \"mount\" in 'namespaces' there, and restart libvirtd",
            QEMU_CONF_PATH " gives domains no private /dev, so restores are "
                           "not lazy");
    } else if (qemu_conf_list_omits("cgroup_device_acl", USERFAULTFD_PATH)) {
        cli_doctor_add_finding(
            doctor, "add it to 'cgroup_device_acl' there, and restart libvirtd",
            QEMU_CONF_PATH " denies access to " USERFAULTFD_PATH
                           ", so restores are not lazy");
    } else {
        cli_doctor_add_finding(doctor, nullptr,
                               "libvirt gives each domain " USERFAULTFD_PATH);
    }
}

void cli_doctor_check_save_format(CliDoctor *doctor)
{
    static const char *const keys[] = { "save_image_format",
                                        "snapshot_image_format" };
    g_autofree char *path = cli_get_qemu_conf_path(doctor->connection);
    unsigned initial_fault_count = doctor->fault_count;

    if (access(path, R_OK) && errno == EACCES) {
        cli_doctor_add_finding(doctor, CLI_REMEDY_RUN_AS_ROOT, "cannot read %s",
                               path);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        g_autofree char *compressor =
            cli_get_qemu_conf_compressor(doctor->connection, keys[i]);

        if (compressor) {
            cli_doctor_add_finding(
                doctor, "remove that line, and restart libvirtd",
                "%s has %s = \"%s\", so those images are in stock QEMU's "
                "format",
                path, keys[i], compressor);
        }
    }
    if (doctor->fault_count == initial_fault_count) {
        cli_doctor_add_finding(doctor, nullptr, "%s selects no compressor",
                               path);
    }
}

void cli_doctor_check_hook(CliDoctor *doctor)
{
    if (access(VIRT_HOOK, X_OK)) {
        cli_doctor_add_finding(
            doctor, REMEDY_REINSTALL "; then " CLI_REMEDY_RELOAD_HOOKS,
            VIRT_HOOK ": %s", g_strerror(errno));
    } else {
        cli_doctor_add_finding(doctor, nullptr, VIRT_HOOK);
    }
}

void cli_doctor_check_emulator(CliDoctor *doctor)
{
    g_autoptr(GError) error = nullptr;

    if (access(doctor->emulator, X_OK)) {
        cli_doctor_add_finding(doctor, REMEDY_REINSTALL, "%s: %s",
                               doctor->emulator, g_strerror(errno));
    } else if (doctor->connection &&
               !cli_probe_emulator(doctor->connection, doctor->emulator,
                                   nullptr, &error)) {
        cli_doctor_add_finding(
            doctor,
            "let QEMU's user run it; under AppArmor, install with "
            "PREFIX=/usr or allow it in "
            "/etc/apparmor.d/local/usr.sbin.libvirtd",
            "%s", error->message);
    } else {
        cli_doctor_add_finding(doctor, nullptr, "%s", doctor->emulator);
    }
}

/* Under QEMU 10.0 and later, older SeaBIOS versions wait 32 s for each SATA
 * disk. */
void cli_doctor_check_firmware(CliDoctor *doctor)
{
    g_autofree char *rom = nullptr;
    const char *version = nullptr;
    size_t rom_size;

    if (g_file_get_contents(SEABIOS_PATH, &rom, &rom_size, nullptr)) {
        version = memmem(rom, rom_size, SEABIOS_VERSION_PREFIX,
                         strlen(SEABIOS_VERSION_PREFIX));
    }
    version = version ? version + strlen(SEABIOS_VERSION_PREFIX) : "unknown";
    cli_doctor_add_finding(
        doctor,
        g_ascii_isdigit(*version) &&
                strverscmp(version, SEABIOS_VERSION_MIN) < 0
            ? "upgrade seabios; for Debian 12, from bookworm-backports"
            : nullptr,
        "SeaBIOS %.20s; " SEABIOS_VERSION_MIN " is the minimum", version);
}

void cli_doctor_check_security(CliDoctor *doctor)
{
    virSecurityModel security = { 0 };

    virNodeGetSecurityModel(doctor->connection, &security);
    if (g_str_equal(security.model, "apparmor")) {
        g_autofree char *path = g_regex_escape_string(doctor->emulator, -1);
        bool ok = file_matches(APPARMOR_RULES_PATH, path);

        doctor->uses_apparmor = true;
        cli_doctor_add_finding(doctor, ok ? nullptr : REMEDY_REINSTALL,
                               "AppArmor; " APPARMOR_RULES_PATH
                               " %s Halite's QEMU",
                               ok ? "allows" : "does not allow");
        if (access(APPARMOR_DOMAIN_RULES_PATH, F_OK)) {
            cli_doctor_add_finding(doctor, REMEDY_REINSTALL,
                                   APPARMOR_DOMAIN_RULES_PATH ": %s",
                                   g_strerror(errno));
        }
    } else if (g_str_equal(security.model, "selinux")) {
        char label[256] = "";

        getxattr(doctor->emulator, "security.selinux", label,
                 sizeof(label) - 1);
        cli_doctor_add_finding(
            doctor,
            strstr(label, ":qemu_exec_t:")
                ? nullptr
                : "label it qemu_exec_t, with semanage fcontext and restorecon",
            "SELinux; Halite's QEMU has the label '%s'", label);
    } else {
        cli_doctor_add_finding(doctor, nullptr,
                               "libvirt uses neither AppArmor nor SELinux");
    }
}
