/* SPDX-License-Identifier: BSD-2-Clause */
/* Shows whether device memory can be used, and tries which path each GPU's would take. */
#include <stdlib.h>

#include "../common/gpu.h"
#include "../common/report.h"
#include "findings.h"
#include "survey.h"
#include "weft/mem/ipc.h"
#include "weft/mem/memory.h"
#include "weft/transport/verbs.h"

struct sample {
	struct weft_hmem *hmem;
	struct weft_iov buffer;
	struct weft_allocation allocation;
};

/* NULL if the NIC cannot reach it. */
static const char *try_to_register(const struct sample *sample, struct weft_backend *md)
{
	struct weft_region *region =
		weft_region_create(md->memory, sample->buffer.iov->iov_base, sample->buffer.length,
				   WEFT_ACCESS_LOCAL_WRITE | WEFT_ACCESS_REMOTE_READ);
	const char *path = NULL;

	if (!region)
		return NULL;
	region->allocation = sample->allocation;
	if (!weft_region_attach(region, 1U << md->slot))
		path = region->slots[md->slot].is_dmabuf ? "dma-buf" : "peer-memory";
	weft_region_release(region);
	return path;
}

static void survey_port(const struct sample *sample, const struct weft_port *port,
			const struct weft_settings *settings)
{
	struct weft_memory memory = {0};
	struct weft_backend *md = NULL;

	weft_memory_init(&memory, settings);
	memory.hmem = sample->hmem;
	const char *path = weft_verbs_open_md(port, settings, &memory, &md)
				   ? NULL
				   : try_to_register(sample, md);
	weft_memory_destroy(&memory);
	if (md)
		weft_verbs_close_md(md);
	report_group(NULL);
	report_text("domain", port->name);
	report_text("path", path ? path : "staged");
	report_close();
	if (path || !sample->hmem->allows_p2p)
		return;
	diagnose(WARNING, "no-gpu-direct",
		 "%s cannot reach the memory of GPU %d, so that is staged through the host's",
		 port->name, sample->allocation.gpu - 1);
	advise("Use NVIDIA's open kernel modules on Linux 5.12 or later, or run modprobe nvidia-peermem.");
}

static void survey_paths(const struct sample *sample, const struct weft_ports *ports,
			 const struct weft_settings *settings)
{
	struct weft_ipc_handle handle;
	bool shares =
		sample->hmem->allows_p2p && weft_ipc_export(sample->hmem, &sample->buffer, &handle);

	report_text("on_host", shares ? "ipc" : "staged");
	report_list("ports");
	for (size_t i = 0; i < ports->usable; i++)
		if (is_first_entry(ports, &ports->entries[i]))
			survey_port(sample, &ports->entries[i], settings);
	report_close();
}

static void survey_gpu(struct weft_hmem *hmem, int ordinal, const struct weft_ports *ports,
		       const struct weft_settings *settings)
{
	const size_t size = 64 * WEFT_KIB;
	const char *fault = gpu_choose(ordinal);
	void *memory = fault ? NULL : gpu_allocate(size, false);
	struct sample sample = {.hmem = hmem};

	weft_iov_single(&sample.buffer, memory, size);
	if (!fault && (!memory || weft_hmem_locate(hmem, memory, &sample.allocation)))
		fault = "it has no memory or stream to spare";
	report_group(NULL);
	report_number("ordinal", (size_t)ordinal);
	report_text("fault", fault);
	if (!fault)
		survey_paths(&sample, ports, settings);
	report_close();
	if (memory)
		gpu_free(memory);
}

void survey_gpus(const struct weft_settings *settings, bool uses_verbs)
{
	struct weft_ports ports = {0};
	struct weft_hmem *hmem = NULL;
	const char *fault;
	int count = gpu_count(&fault);

	if (count)
		fault = weft_hmem_open(false, &hmem) ? "FI_HMEM_DISABLE_P2P must be yes or no"
						     : NULL;
	report_group("gpu");
	report_flag("usable", hmem);
	report_text("reason", fault);
	if (hmem && uses_verbs)
		weft_verbs_list_ports(settings, &ports);
	report_list("devices");
	for (int ordinal = 0; hmem && ordinal < count; ordinal++)
		survey_gpu(hmem, ordinal, &ports, settings);
	report_close();
	report_close();
	free(ports.entries);
	weft_hmem_close(hmem);
}
