/* SPDX-License-Identifier: BSD-2-Clause */
/* Device memory for other processes, and for NICs. Both open the file that holds it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "double.h"

struct handle {
	long pid;
	int fd;
	uint64_t offset, size;
};

/* The API tests have a getpid of their own. */
static long own_pid(void)
{
	return syscall(SYS_getpid);
}

static int open_memory(long pid, int fd)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%ld/fd/%d", pid, fd);
	return open(path, O_RDWR | O_CLOEXEC);
}

static const struct allocation *shareable(uint64_t address)
{
	const struct allocation *allocation = double_find(address, 1);

	return allocation && !allocation->is_managed && !allocation->is_imported ? allocation
										 : NULL;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr base)
{
	DOUBLE_ENTER(IpcGetMemHandle, true);
	const struct allocation *allocation = shareable(base);

	if (!allocation || allocation->base != base || allocation->is_pooled)
		return DOUBLE_INVALID_VALUE;
	memset(handle, 0, sizeof(*handle));
	memcpy(handle,
	       &(struct handle){own_pid(), double_memory_fd, allocation->offset, allocation->size},
	       sizeof(struct handle));
	return 0;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *base, CUipcMemHandle given, unsigned flags)
{
	DOUBLE_ENTER(IpcOpenMemHandle, true);
	struct handle handle;

	memcpy(&handle, &given, sizeof(handle));
	if (flags != WEFT_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
		return DOUBLE_INVALID_VALUE;
	/* The driver refuses a process its own handles. A test that disguises its id gets by. */
	if (handle.pid == getpid())
		return DOUBLE_INVALID_CONTEXT;
	int fd = open_memory(handle.pid, handle.fd);
	if (fd < 0)
		return DOUBLE_INVALID_HANDLE;
	char *bytes = mmap(NULL, handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			   (off_t)handle.offset);
	if (bytes == MAP_FAILED ||
	    fcntl(fd, F_OFD_SETLK,
		  &(struct flock){
			  .l_type = F_RDLCK, .l_start = (off_t)handle.offset, .l_len = 1})) {
		close(fd);
		return DOUBLE_INVALID_HANDLE;
	}
	double_context()->objects++;
	return double_place(
		(struct allocation){
			.size = handle.size, .bytes = bytes, .lock = fd, .is_imported = true},
		base);
}

bool double_is_open_elsewhere(const struct allocation *allocation)
{
	struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)allocation->offset, .l_len = 1};

	return !fcntl(double_memory_fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

void double_close_import(struct allocation *allocation)
{
	munmap(allocation->bytes, allocation->size);
	close(allocation->lock);
	double_remove(allocation);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base)
{
	DOUBLE_ENTER(IpcCloseMemHandle, true);
	struct allocation *allocation = double_find(base, 1);

	if (!allocation || !allocation->is_imported || allocation->base != base)
		double_misuse("a handle is closed that is not open");
	double_close_import(allocation);
	double_context()->objects--;
	return 0;
}

/* The dma-buf is the file, opened anew and positioned at the range. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr base, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	DOUBLE_ENTER(MemGetHandleForAddressRange, true);
	const struct allocation *allocation = shareable(base);

	if (!allocation || (base | size) % DOUBLE_PAGE || flags ||
	    (int)type != WEFT_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD ||
	    base - allocation->base + size > double_whole_pages(allocation->size))
		return DOUBLE_INVALID_VALUE;
	int fd = *(int *)handle = open_memory(own_pid(), double_memory_fd);
	if (fd < 0)
		return DOUBLE_OUT_OF_MEMORY;
	lseek(fd, (off_t)(allocation->offset + base - allocation->base), SEEK_SET);
	return 0;
}

void *weft_double_physical(const void *address)
{
	const int locked __attribute__((cleanup(double_unlock), unused)) = double_lock();
	const struct allocation *allocation = shareable((uintptr_t)address);

	return allocation ? allocation->bytes + ((uintptr_t)address - allocation->base) : NULL;
}
