/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's share of the host's sockets, and the transport's table of operations. */
#include <sys/resource.h>

#include "internal.h"

#define SMALLEST_BUFFER 256
#define FEWEST_LANES 8
#define MOST_LANES 65536

/* An endpoint may have twice as many for a moment, and stripes, and the program has files too. */
#define DESCRIPTORS_PER_LANE 4

static size_t affordable_lanes(void)
{
	struct rlimit limit = {0};

	getrlimit(RLIMIT_NOFILE, &limit);
	return weft_min(weft_max(limit.rlim_cur / DESCRIPTORS_PER_LANE, FEWEST_LANES), MOST_LANES);
}

int weft_tcp_open(const struct weft_tcp_host *host, struct weft_loop *loop,
		  const struct weft_settings *settings, struct weft_iface **result)
{
	struct weft_pool_attr buffers = {.name = "socket buffers",
					 .entry_size = WEFT_TCP_LARGEST_BUFFER,
					 .alignment = WEFT_CACHE_LINE,
					 .trimmer = &loop->trimmer};
	struct weft_tcp *tcp = malloc(sizeof(*tcp));

	if (!tcp)
		return -FI_ENOMEM;
	*tcp = (struct weft_tcp){.iface = {.ops = &weft_tcp_transport,
					   .transport = WEFT_OVER_TCP,
					   .port = host->port,
					   .rail = WEFT_SOCKET_RAIL},
				 .loop = loop,
				 .settings = settings,
				 .host = host,
				 .sockets.fd = -1};
	/* A round trip costs more than copying any eager message, and a write needs no match. */
	tcp->iface.caps = (struct weft_caps){.max_payload = WEFT_SEND_PAYLOAD,
					     .segment_size = WEFT_SEND_PAYLOAD,
					     .eager_limit = WEFT_EAGER_MAX,
					     .push_limit = SIZE_MAX,
					     .needs_keepalive = true,
					     .wakes = true,
					     .salvages = settings->reconnect,
					     .affordable_lanes = affordable_lanes()};
	weft_list_init(&tcp->ready);
	weft_list_init(&tcp->turns);
	weft_list_init(&tcp->corked);
	weft_list_init(&tcp->held);
	weft_list_init(&tcp->quiet);
	weft_list_init(&tcp->offers);
	weft_pool_set_init(&tcp->buffers, &buffers, SMALLEST_BUFFER, WEFT_TCP_LARGEST_BUFFER);
	*result = &tcp->iface;
	return 0;
}

static void destroy(struct weft_iface *iface)
{
	struct weft_tcp *tcp = weft_tcp_of(iface);

	if (tcp->stripe_listener)
		weft_tcp_unbind(tcp->stripe_listener);
	weft_fd_close(tcp->sockets.fd);
	weft_pool_set_destroy(&tcp->buffers);
	free(tcp->scratch);
	free(tcp);
}

/* The kernel tells no fault of our own from the network's. */
static enum weft_cause diagnose(WEFT_UNUSED struct weft_iface *iface)
{
	return WEFT_CAUSE_NONE;
}

static void add_use(struct weft_iface *iface, struct weft_pool_use *use)
{
	struct weft_pool_set *buffers = &weft_tcp_of(iface)->buffers;

	for (size_t i = 0; i < buffers->class_count; i++)
		weft_pool_add_use(&buffers->pools[i], use);
}

static const struct weft_network_ops network_ops = {
	.flush = weft_tcp_flush,
	.keepalive = weft_tcp_keepalive,
	.hasten = weft_tcp_hasten,
	.diagnose = diagnose,
	.add_use = add_use,
};

static const struct weft_loan_ops loan_ops = {
	.lend = weft_tcp_lend,
	.recall = weft_tcp_recall,
};

const struct weft_transport weft_tcp_transport = {
	.connections = {.bind = weft_tcp_bind,
			.listen = weft_tcp_listen,
			.unbind = weft_tcp_unbind,
			.reject = weft_tcp_reject,
			.connect = weft_tcp_connect,
			.accept = weft_tcp_accept,
			.close = weft_tcp_close},
	.packets = {.reserve = weft_tcp_reserve, .commit = weft_tcp_commit, .arm = weft_tcp_arm},
	.wake = {weft_tcp_heard, weft_tcp_ask, weft_tcp_receipt, weft_tcp_wake},
	.destroy = destroy,
	.network = &network_ops,
	.salvage = &weft_tcp_salvage_ops,
	.loans = &loan_ops,
};
