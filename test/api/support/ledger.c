/* SPDX-License-Identifier: BSD-2-Clause */
#include "ledger.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_BLOCKS 8192

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *blocks[MAX_BLOCKS];
static size_t block_count;
static _Atomic size_t bytes_held;
static _Atomic unsigned countdown;

static const struct link_map *find_library(const char *name)
{
	const struct link_map *library = _r_debug.r_map;

	while (library && !strstr(library->l_name, name))
		library = library->l_next;
	cr_assert(library, "%s is not loaded", name);
	return library;
}

static uintptr_t dynamic_entry(const struct link_map *library, long tag)
{
	const Elf64_Dyn *entry = library->l_ld;

	for (; entry->d_tag != tag; entry++)
		cr_assert(entry->d_tag, "%s has no dynamic entry %ld", library->l_name, tag);
	return entry->d_un.d_ptr;
}

static void rewrite(const struct link_map *library, long table_tag, long size_tag,
		    const char *function, void *replacement)
{
	const Elf64_Sym *symbols = (void *)dynamic_entry(library, DT_SYMTAB);
	const Elf64_Rela *table = (void *)dynamic_entry(library, table_tag);
	const char *names = (void *)dynamic_entry(library, DT_STRTAB);
	uintptr_t page = (uintptr_t)getpagesize();

	for (size_t i = 0; i < dynamic_entry(library, size_tag) / sizeof(*table); i++) {
		uintptr_t slot = library->l_addr + table[i].r_offset;

		if (strcmp(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name, function) != 0)
			continue;
		OK(mprotect((void *)(slot - slot % page), page, PROT_READ | PROT_WRITE));
		*(void **)slot = replacement;
	}
}

static void *redirect_in(const char *name, const char *function, void *replacement)
{
	const struct link_map *library = find_library(name);
	void *original = dlsym(RTLD_DEFAULT, function);

	rewrite(library, DT_JMPREL, DT_PLTRELSZ, function, replacement);
	rewrite(library, DT_RELA, DT_RELASZ, function, replacement);
	return original ? original
			: dlsym(dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD), function);
}

/* libfabric would not do so before the first fi_getinfo. */
static void load_plug_in(void)
{
	struct fi_param *settings;
	int count;

	OK(fi_getparams(&settings, &count));
	fi_freeparams(settings);
}

void *redirect(const char *function, void *replacement)
{
	load_plug_in();
	return redirect_in("/libweft-fi.so", function, replacement);
}

static bool must_fail(void)
{
	if (!countdown || --countdown)
		return false;
	errno = ENOMEM;
	return true;
}

static void *note(void *block)
{
	pthread_mutex_lock(&mutex);
	if (block_count == MAX_BLOCKS)
		abort();
	if (block) {
		blocks[block_count++] = block;
		bytes_held += malloc_usable_size(block);
	}
	pthread_mutex_unlock(&mutex);
	return block;
}

static void *forget(void *block)
{
	pthread_mutex_lock(&mutex);
	for (size_t i = block_count; i--;) {
		if (blocks[i] == block) {
			blocks[i] = blocks[--block_count];
			bytes_held -= malloc_usable_size(block);
			break;
		}
	}
	pthread_mutex_unlock(&mutex);
	return block;
}

static void *noted_malloc(size_t size)
{
	return must_fail() ? NULL : note(malloc(size));
}

static void *noted_calloc(size_t count, size_t size)
{
	return must_fail() ? NULL : note(calloc(count, size));
}

static void *noted_aligned_alloc(size_t alignment, size_t size)
{
	return must_fail() ? NULL : note(aligned_alloc(alignment, size));
}

static void *noted_reallocarray(void *block, size_t count, size_t size)
{
	return must_fail() ? NULL : note(reallocarray(forget(block), count, size));
}

static char *noted_strdup(const char *text)
{
	return must_fail() ? NULL : note(strdup(text));
}

static struct fi_info *noted_dupinfo(const struct fi_info *info)
{
	return must_fail() ? NULL : note(fi_dupinfo(info));
}

static void noted_free(void *block)
{
	free(forget(block));
}

static void *noted_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset)
{
	void *pages = must_fail() ? MAP_FAILED : mmap(address, size, access, flags, fd, offset);

	if (pages != MAP_FAILED)
		bytes_held += size;
	return pages;
}

static int noted_munmap(void *pages, size_t size)
{
	bytes_held -= size;
	return munmap(pages, size);
}

void open_ledger(void)
{
	redirect("malloc", noted_malloc);
	redirect("calloc", noted_calloc);
	redirect("aligned_alloc", noted_aligned_alloc);
	redirect("reallocarray", noted_reallocarray);
	redirect("strdup", noted_strdup);
	redirect("fi_dupinfo", noted_dupinfo);
	redirect("free", noted_free);
	redirect("mmap", noted_mmap);
	redirect("munmap", noted_munmap);
	/* fi_freeinfo frees what weft has allocated. */
	redirect_in("/libfabric.so", "free", noted_free);
}

size_t ledger_bytes(void)
{
	return bytes_held;
}

void fail_allocation(unsigned nth)
{
	countdown = nth;
}

unsigned allocations_to_failure(void)
{
	return countdown;
}
