/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions. With WEFT_STRICT_GPU, the device also reaches the memory of CUDA's double. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../cuda/control.h"
#include "strict.h"

#undef ibv_reg_mr

#define PAGE 4096

static _Atomic size_t relaxed_regions;

static bool reaches_gpu_by(const char *way)
{
	const char *chosen = getenv("WEFT_STRICT_GPU");

	return chosen && !strcmp(chosen, way);
}

static struct ibv_mr *pin(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			  unsigned access, bool is_on_gpu)
{
	struct ibv_mr *mr =
		STRICT_REAL(ibv_reg_mr_iova2, pd, address, length,
			    strict_lacks("aliases") ? (uintptr_t)address : iova, access);

	if (mr) {
		struct strict_mr *record = strict_track(STRICT_MR, mr->lkey, sizeof(*record));

		record->access = access;
		record->is_on_gpu = is_on_gpu;
		mr->rkey = strict_key_show(mr->rkey, access);
		relaxed_regions += !!(access & IBV_ACCESS_RELAXED_ORDERING);
	}
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access)
{
	void *(*find)(const void *) = reaches_gpu_by("peer-memory") ? DOUBLE(physical) : NULL;
	void *physical = find ? find(address) : NULL;

	return strict_fails("ibv_reg_mr")
		       ? NULL
		       : pin(pd, physical ? physical : address, length, iova, access, physical);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, (unsigned)access);
}

/* The double's dma-buf is a file that is positioned at the range. Pinned pages need no mapping. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	STRICT_REQUIRE(offset % PAGE == iova % PAGE, "both must lie alike within a page",
		       "a dma-buf's offset does not suit its address");
	if (!reaches_gpu_by("dma-buf")) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	char *pages = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			   lseek(fd, 0, SEEK_CUR));
	if (pages == MAP_FAILED)
		return NULL;
	struct ibv_mr *mr = pin(pd, pages + offset, length, iova, (unsigned)access, true);
	munmap(pages, offset + length);
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct strict_mr *record = strict_get(STRICT_MR, mr->lkey);
	uint32_t remote_key = mr->rkey;
	int error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_dereg_mr, mr);

	if (error)
		return error;
	strict_key_vacate(remote_key, record->access);
	relaxed_regions -= !!(record->access & IBV_ACCESS_RELAXED_ORDERING);
	strict_forget(record);
	return 0;
}

size_t weft_strict_relaxed_regions(void)
{
	return relaxed_regions;
}
