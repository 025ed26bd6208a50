/*
 * libvirt's qemu hook: pass a domain's settings to its QEMU
 * The hook writes nothing to standard output, which libvirt may parse as new
 * XML.  It never fails, because it cannot distinguish a boot from the start of
 * a saved or migrating guest.  QEMU can, so QEMU rejects invalid settings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "virt/apparmor.h"
#include "virt/domain-files.h"
#include "virt/image-broker.h"
#include "virt/lease.h"
#include "virt/paths.h"
#include "virt/settings.h"

/* The XML may not be valid UTF-8: a backing file's name can be in Latin-1. */
static xmlDoc *read_domain(GError **error)
{
    g_autofree char *raw_text = nullptr;
    g_autofree char *text = nullptr;

    if (!g_file_get_contents("/dev/stdin", &raw_text, nullptr, error)) {
        return nullptr;
    }
    text = g_utf8_make_valid(raw_text, -1);
    return virt_xml_parse(text, error);
}

/*
 * QEMU's user owns the directory and its parent, so do not follow symlinks.  If
 * @settings is NULL, only remove a stale file that a crash may have left.
 */
static bool replace_settings_file(xmlNode *domain, GKeyFile *settings,
                                  GError **error)
{
    g_autofree char *path =
        virt_get_private_directory(!geteuid(), domain, error);
    g_autofree char *text = nullptr;
    int directory_fd, fd = -1;
    size_t size;
    bool ok;

    if (!path) {
        return false;
    }
    directory_fd = open(path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    ok = directory_fd >= 0 &&
         (!unlinkat(directory_fd, VIRT_SETTINGS_FILE, 0) || errno == ENOENT);
    if (ok && settings) {
        text = g_key_file_to_data(settings, &size, nullptr);
        fd = openat(directory_fd, VIRT_SETTINGS_FILE,
                    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
        ok = fd >= 0 && !fchmod(fd, 0444) && write(fd, text, size) == size;
    }
    ok = ok || halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot write %s/" VIRT_SETTINGS_FILE ": %s", path,
                           g_strerror(errno));
    if (!ok && fd >= 0) {
        unlinkat(directory_fd, VIRT_SETTINGS_FILE, 0);
    }
    close(fd);
    close(directory_fd);
    return ok;
}

/* libvirt discards the standard error of a hook that succeeds. */
static void log_error(const char *domain_name, GError **error)
{
    if (*error) {
        openlog("halite-hook", LOG_PERROR, LOG_DAEMON);
        syslog(LOG_ERR, "domain %s: %s", domain_name, (*error)->message);
        g_clear_error(error);
    }
}

static void write_settings(xmlNode *domain, GError **error)
{
    xmlNode *element = virt_settings_find(domain);
    g_autoptr(GKeyFile) settings = nullptr;
    g_autoptr(GError) cause = nullptr;

    if (!element || !virt_emulator_is_halite(domain)) {
        replace_settings_file(domain, nullptr, nullptr);
        return;
    }
    settings = virt_settings_parse(element, &cause)
                   ?: virt_settings_new_from_error(cause);
    replace_settings_file(domain, settings, error);
}

static void start_image_broker(xmlNode *domain, GError **error)
{
    g_autofree char *path =
        virt_get_private_directory(!geteuid(), domain, error);

    if (path) {
        virt_image_broker_start(path, error);
    }
}

static void run_operation(const char *name, const char *operation,
                          xmlNode *domain, GError **error)
{
    bool uses_halite = virt_emulator_is_halite(domain);

    if (g_str_equal(operation, "prepare")) {
        /* libvirt loads the profile next, and creates it at a first start. */
        virt_apparmor_update(domain, uses_halite, false, error);
    } else if (g_str_equal(operation, "start")) {
        virt_apparmor_update(domain, uses_halite, true, error);
        log_error(name, error);
        write_settings(domain, error);
        if (uses_halite && !*error) {
            start_image_broker(domain, error);
        }
    } else if (g_str_equal(operation, "release")) {
        virt_apparmor_update(domain, false, false, error);
    } else if (uses_halite) {
        virt_lease_image(name);
    }
}

int main(int argc, char **argv)
{
    static const char *const operations[] = { "prepare", "start", "started",
                                              "release", nullptr };
    g_autoptr(GError) error = nullptr;
    g_autoptr(xmlDoc) doc = nullptr;

    if (argc > 2 && g_strv_contains(operations, argv[2])) {
        doc = read_domain(&error);
        if (doc) {
            run_operation(argv[1], argv[2], xmlDocGetRootElement(doc), &error);
        }
        log_error(argv[1], &error);
    }
    return EXIT_SUCCESS;
}
