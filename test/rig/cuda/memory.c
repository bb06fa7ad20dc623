/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory. Its addresses fault when the processor touches them, and are given out again as
 * soon as they are free. Its bytes are in a file, in which no place is used twice. So whatever
 * still refers to freed memory finds the old bytes there, as it would on a device.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "double.h"

#define CAPACITY ((uint64_t)32 << 30)
#define MOST_ALLOCATIONS 65536
#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

int double_memory_fd;

static char *addresses, *file;
static uint64_t file_used, last_id;
static struct allocation allocations[MOST_ALLOCATIONS]; /* By address. */
static size_t count, dense; /* There is no gap before the first `dense`. */

bool double_memory_start(void)
{
	double_memory_fd = memfd_create("weft-double", MFD_CLOEXEC);
	addresses = mmap(NULL, CAPACITY, PROT_NONE, RESERVED, -1, 0);
	file = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, MAP_SHARED, double_memory_fd, 0);
	return addresses != MAP_FAILED && file != MAP_FAILED &&
	       !ftruncate(double_memory_fd, CAPACITY);
}

bool double_is_device_address(uint64_t address)
{
	return address - (uintptr_t)addresses < CAPACITY;
}

struct allocation *double_find(uint64_t address, size_t length)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (allocations[middle].base <= address)
			low = middle + 1;
		else
			high = middle;
	}
	struct allocation *found = low ? &allocations[low - 1] : NULL;
	return found && address - found->base + length <= found->size ? found : NULL;
}

static uint64_t end_before(size_t index)
{
	return index ? allocations[index - 1].base + double_whole_pages(allocations[index - 1].size)
		     : (uintptr_t)addresses;
}

CUresult double_place(struct allocation allocation, CUdeviceptr *base)
{
	while (dense < count && allocations[dense].base == end_before(dense))
		dense++;
	size_t index = dense;
	while (index < count && allocations[index].base - end_before(index) < allocation.size)
		index++;
	*base = allocation.base = end_before(index);
	if (count == MOST_ALLOCATIONS || !double_is_device_address(*base + allocation.size))
		return DOUBLE_OUT_OF_MEMORY;
	allocation.id = ++last_id;
	allocation.ordinal = double_context()->ordinal;
	memmove(&allocations[index + 1], &allocations[index],
		(count++ - index) * sizeof(allocation));
	allocations[index] = allocation;
	return 0;
}

void double_remove(struct allocation *allocation)
{
	size_t index = (size_t)(allocation - allocations);

	memmove(allocation, allocation + 1, (--count - index) * sizeof(*allocation));
	dense = weft_min(dense, index);
}

static CUresult allocate(CUdeviceptr *base, size_t size, bool is_managed)
{
	uint64_t offset = file_used;

	if (!size || size > CAPACITY - offset)
		return size ? DOUBLE_OUT_OF_MEMORY : DOUBLE_INVALID_VALUE;
	file_used += double_whole_pages(size);
	CUresult result = double_place((struct allocation){.size = size,
							   .offset = offset,
							   .bytes = file + offset,
							   .is_managed = is_managed},
				       base);
	if (!result && is_managed &&
	    mmap((void *)(uintptr_t)*base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		 double_memory_fd, (off_t)offset) == MAP_FAILED)
		return DOUBLE_OUT_OF_MEMORY;
	return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *base, size_t size)
{
	DOUBLE_ENTER(MemAlloc, true);

	return allocate(base, size, false);
}

CUresult cuMemAllocManaged(CUdeviceptr *base, size_t size, unsigned flags)
{
	DOUBLE_ENTER(MemAllocManaged, true);

	return flags == WEFT_CU_MEM_ATTACH_GLOBAL ? allocate(base, size, true)
						  : DOUBLE_INVALID_VALUE;
}

/* It stands for memory from cuMemCreate too, which has the same limits. */
CUresult cuMemAllocAsync(CUdeviceptr *base, size_t size, WEFT_UNUSED CUstream stream)
{
	DOUBLE_ENTER(MemAllocAsync, true);
	CUresult result = allocate(base, size, false);

	if (!result)
		double_find(*base, 1)->is_pooled = true;
	return result;
}

void double_free_all(int ordinal)
{
	for (size_t i = count; i--;)
		if (allocations[i].ordinal == ordinal && allocations[i].is_imported)
			double_close_import(&allocations[i]);
		else if (allocations[i].ordinal == ordinal)
			double_remove(&allocations[i]);
}

CUresult cuMemFree_v2(CUdeviceptr base)
{
	DOUBLE_ENTER(MemFree, true);
	struct allocation *allocation = double_find(base, 1);

	if (!allocation || allocation->base != base || allocation->is_imported)
		return DOUBLE_INVALID_VALUE;
	if (double_is_open_elsewhere(allocation))
		double_misuse("memory is freed while a peer has its handle open");
	if (allocation->is_managed && mmap((void *)(uintptr_t)base, allocation->size, PROT_NONE,
					   RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
		return DOUBLE_OUT_OF_MEMORY;
	double_remove(allocation);
	return 0;
}

static bool answer(const struct allocation *allocation, int attribute, void *value)
{
	switch (attribute) {
	case WEFT_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned *)value = allocation->size ? WEFT_CU_MEMORYTYPE_DEVICE : 0;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = allocation->size && !allocation->is_pooled
					      ? double_context_of(allocation->ordinal)
					      : NULL;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned *)value = allocation->is_managed;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		*(unsigned *)value = allocation->syncs;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = allocation->ordinal;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(uint64_t *)value = allocation->base;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = allocation->size;
		return true;
	case WEFT_CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(uint64_t *)value = allocation->id;
		return true;
	default:
		return false;
	}
}

/* Memory that the driver does not know is no error here. */
CUresult cuPointerGetAttributes(unsigned length, CUpointer_attribute *attributes, void **values,
				CUdeviceptr address)
{
	static const struct allocation unknown = {.ordinal = -2};
	DOUBLE_ENTER(PointerGetAttributes, false);
	const struct allocation *allocation = double_find(address, 1);

	for (unsigned i = 0; i < length; i++)
		if (!answer(allocation ? allocation : &unknown, (int)attributes[i], values[i]))
			return DOUBLE_INVALID_VALUE;
	return 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
	DOUBLE_ENTER(PointerGetAttribute, false);
	const struct allocation *allocation = double_find(address, 1);

	return allocation && answer(allocation, (int)attribute, value) ? 0 : DOUBLE_INVALID_VALUE;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
	DOUBLE_ENTER(MemGetAddressRange, true);
	const struct allocation *allocation = double_find(address, 1);

	if (!allocation)
		return DOUBLE_INVALID_VALUE;
	*base = allocation->base;
	*size = allocation->size;
	return 0;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr address)
{
	DOUBLE_ENTER(PointerSetAttribute, false);
	struct allocation *allocation = double_find(address, 1);

	if (!allocation || (int)attribute != WEFT_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return DOUBLE_INVALID_VALUE;
	if (allocation->is_pooled)
		return DOUBLE_NOT_SUPPORTED;
	allocation->syncs = *(const unsigned *)value;
	return 0;
}
