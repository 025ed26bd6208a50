/*
 * Lazy load: decompress cached blocks and install their pages in guest RAM
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "halite/restore/lazy-load-internal.h"
#include "util/buffer.h"

HaliteInstaller *halite_installer_new(HaliteLazyLoad *lazy)
{
    HaliteInstaller *installer = halite_buffer_new(sizeof(*installer));

    installer->compressor =
        halite_compressor_new(lazy->codec, 0, lazy->machine->dictionary);
    return installer;
}

void halite_installer_free(HaliteInstaller *installer)
{
    halite_compressor_free(installer->compressor);
    halite_buffer_free(installer);
}

/*
 * @content holds @page_count slots, starting at @slot.  Install them at @page
 * onwards, skipping pages that are installed or discarded.  Takes fill_lock.
 */
static bool install_pages(HaliteLazyLoad *lazy, uint32_t page, uint32_t slot,
                          const uint8_t *content, unsigned page_count,
                          GError **error)
{
    const GuestmemRegion *region =
        guestmem_ram_map_find_by_page(lazy->ram_map, page);
    bool ok = true;

    pthread_rwlock_rdlock(&lazy->fill_lock);
    for (unsigned i = 0, end; ok && i < page_count; i = end + 1) {
        uint8_t *host = guestmem_region_get_host(region, page + i);

        for (end = i;
             end < page_count &&
             halite_page_map_get_slot(lazy->page_map, page + end) == slot + end;
             end++) {
            mark_chunk_used(lazy, page + end);
        }
        if (region->is_main_ram) {
            ok = halite_userfault_fill(lazy->userfault, host,
                                       content + i * GUESTMEM_PAGE_SIZE,
                                       end - i, error);
        } else {
            memcpy(host, content + i * GUESTMEM_PAGE_SIZE,
                   (end - i) * GUESTMEM_PAGE_SIZE);
        }
        while (ok && i < end) {
            halite_page_map_set_slot(lazy->page_map, page + i++,
                                     HALITE_SLOT_INSTALLED);
        }
    }
    pthread_rwlock_unlock(&lazy->fill_lock);
    return ok;
}

/*
 * Install the run and its duplicates, and advance @duplicate_index.  Duplicates
 * are copied from the run, as the guest may have modified the original page.
 */
static bool flush_run(HaliteLazyLoad *lazy, HaliteInstaller *installer,
                      uint32_t *duplicate_index, GError **error)
{
    const HaliteIndex *index = lazy->index;
    uint32_t slot = installer->run_first_slot,
             page_count = installer->run_page_count;

    installer->run_page_count = 0;
    if (!install_pages(lazy, installer->run_first_page, slot, installer->run,
                       page_count, error)) {
        return false;
    }
    for (; *duplicate_index < index->duplicates->len; ++*duplicate_index) {
        const HaliteDuplicate *duplicate =
            halite_index_get_duplicate(index, *duplicate_index);

        if (duplicate->slot >= slot + page_count) {
            break;
        }
        if (!install_pages(lazy, duplicate->page, duplicate->slot,
                           installer->run +
                               (duplicate->slot - slot) * GUESTMEM_PAGE_SIZE,
                           1, error)) {
            return false;
        }
    }
    return true;
}

/* A run does not cross a chunk boundary, and so stays within one region. */
static bool extends_run(const HaliteInstaller *installer,
                        const HaliteMemoryBlock *memory_block)
{
    return memory_block->first_page ==
               installer->run_first_page + installer->run_page_count &&
           memory_block->first_page % GUESTMEM_CHUNK_PAGES &&
           installer->run_page_count + memory_block->page_count <=
               RUN_PAGES_MAX;
}

/* Install all pages of the block that is decoded in @installer->block. */
static bool install_block(HaliteLazyLoad *lazy, HaliteInstaller *installer,
                          uint32_t block_index, GError **error)
{
    uint32_t slot =
        halite_index_get_block(lazy->index, block_index)->first_slot;
    uint32_t duplicate_index = halite_index_find_duplicate(lazy->index, slot);

    for (unsigned i = 0; i < installer->block.memory_block_count; i++) {
        const HaliteMemoryBlock *memory_block =
            &installer->block.memory_blocks[i];

        if (installer->run_page_count &&
            !extends_run(installer, memory_block) &&
            !flush_run(lazy, installer, &duplicate_index, error)) {
            return false;
        }
        if (!installer->run_page_count) {
            installer->run_first_page = memory_block->first_page;
            installer->run_first_slot = slot;
        }
        if (!halite_memory_block_decompress(
                memory_block, installer->compressor,
                installer->run + installer->run_page_count * GUESTMEM_PAGE_SIZE,
                error)) {
            return false;
        }
        installer->run_page_count += memory_block->page_count;
        slot += memory_block->page_count;
    }
    return flush_run(lazy, installer, &duplicate_index, error);
}

void halite_lazy_load_finish_block(HaliteLazyLoad *lazy,
                                   HaliteInstaller *installer,
                                   uint32_t block_index, GError **error)
{
    /* The block may have been read, and validated, before the lists existed. */
    if (halite_index_build_lists(lazy->index, error) &&
        halite_index_check_block(lazy->index, block_index, &installer->block,
                                 error) &&
        install_block(lazy, installer, block_index, error)) {
        lazy->options.progress->remaining_bytes -=
            halite_index_count_pages(lazy->index, block_index) *
            GUESTMEM_PAGE_SIZE;
    }
    halite_block_cache_put(lazy->cache, block_index);
}

static void count_fault(HaliteLazyLoad *lazy, const HaliteBlock *block,
                        unsigned page_count, bool waited)
{
    HaliteProgress *progress = lazy->options.progress;

    if (waited) {
        progress->disk_faults++;
        progress->prefetched_pages += block->page_count - page_count;
    } else {
        progress->prefetch_hits += page_count;
    }
}

void halite_lazy_load_install_page(HaliteLazyLoad *lazy,
                                   HaliteInstaller *installer, uint32_t page,
                                   uint32_t slot, GError **error)
{
    HalitePageLocation location =
        halite_page_map_locate_slot(lazy->page_map, slot);
    uint32_t block_index = location.block_index;
    uint32_t page_offset = location.index_in_block;
    const HaliteMemoryBlock *memory_block;
    bool waited, is_original;

    if (!halite_block_cache_get_blocking(lazy->cache, block_index,
                                         &installer->block, &waited, error)) {
        return;
    }
    memory_block = halite_block_find(&installer->block, &page_offset);
    is_original = page == memory_block->first_page + page_offset;
    if (guestmem_ram_map_find_by_page(lazy->ram_map, page)->is_main_ram) {
        count_fault(lazy, &installer->block,
                    is_original ? memory_block->page_count : 0, waited);
    }
    if (halite_memory_block_decompress(memory_block, installer->compressor,
                                       installer->run, error) &&
        (is_original
             ? install_pages(lazy, memory_block->first_page, slot - page_offset,
                             installer->run, memory_block->page_count, error)
             : install_pages(lazy, page, slot,
                             installer->run + page_offset * GUESTMEM_PAGE_SIZE,
                             1, error)) &&
        halite_block_cache_note_installed(lazy->cache, block_index,
                                          is_original ? memory_block->page_count
                                                      : 0)) {
        halite_lazy_load_finish_block(lazy, installer, block_index, error);
    }
    halite_block_cache_put(lazy->cache, block_index);
}
