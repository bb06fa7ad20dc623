/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, connects and closes nodes. */
#include <netinet/in.h>
#include <stdio.h>

#include "harness.h"

#define MAX_NODES 400

struct node a, b;

static struct node *nodes[MAX_NODES];
static size_t node_count;

uint32_t api_version(void)
{
	return FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
}

struct fi_info *hints_for(struct options options)
{
	struct fi_info *hints = fi_allocinfo();

	cr_assert(hints);
	hints->fabric_attr->prov_name = strdup("weft");
	hints->ep_attr->type = options.type ? options.type : FI_EP_RDM;
	hints->caps = options.caps ? options.caps
				   : FI_MSG | (options.type == FI_EP_DGRAM ? 0 : FI_TAGGED);
	hints->caps |= uses_gpu() ? FI_HMEM : 0;
	hints->domain_attr->threading = options.threading ? options.threading : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = options.progress;
	hints->domain_attr->mr_mode = options.mr_mode;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
	if (options.as_mpi) {
		setenv("PMI_RANK", "0", 1);
		hints->tx_attr->op_flags = FI_COMPLETION;
	}
	if (options.auth_key) {
		hints->ep_attr->auth_key = (uint8_t *)strdup(options.auth_key);
		hints->ep_attr->auth_key_size = strlen(options.auth_key);
	}
	return hints;
}

static void open_queues(struct node *node)
{
	struct options options = node->options;
	struct fi_cq_attr cq = {.size = 8,
				.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED,
				.wait_obj = options.wait};
	struct fi_cntr_attr counter = {.wait_obj = options.wait};

	if (options.wait == FI_WAIT_SET)
		OK(fi_wait_open(node->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_FD},
				&node->wait_set));
	cq.wait_set = counter.wait_set = node->wait_set;
	OK(fi_cq_open(node->domain, &cq, &node->tx, &node->tx));
	OK(fi_cq_open(node->domain, &cq, &node->rx, &node->rx));
	if (options.counters) {
		OK(fi_cntr_open(node->domain, &counter, &node->sent, &node->sent));
		OK(fi_cntr_open(node->domain, &counter, &node->received, &node->received));
		OK(fi_cntr_open(node->domain, &counter, &node->reads, &node->reads));
		OK(fi_cntr_open(node->domain, &counter, &node->writes, &node->writes));
	}
	if (options.remote_counters) {
		OK(fi_cntr_open(node->domain, &counter, &node->remote_reads, NULL));
		OK(fi_cntr_open(node->domain, &counter, &node->remote_writes, NULL));
	}
	if (options.type == FI_EP_MSG)
		OK(fi_eq_open(
			node->fabric,
			&(struct fi_eq_attr){.wait_obj = options.wait, .wait_set = node->wait_set},
			&node->eq, NULL));
	else
		OK(fi_av_open(node->domain, &(struct fi_av_attr){.type = options.av_type},
			      &node->av, NULL));
}

void open_domain(struct node *node, struct options options)
{
	struct fi_info *hints = hints_for(options);

	*node = (struct node){.options = options};
	if (options.info)
		node->info = fi_dupinfo(options.info);
	else
		OK(fi_getinfo(api_version(), NULL, options.port, options.port ? FI_SOURCE : 0,
			      hints, &node->info));
	fi_freeinfo(hints);
	cr_assert(options.info || !strcmp(node->info->fabric_attr->prov_name, "weft"));
	OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	open_queues(node);
	cr_assert(node_count < MAX_NODES);
	nodes[node_count++] = node;
}

void open_endpoint(struct node *node, struct fi_info *info)
{
	uint64_t selective = node->options.selective ? FI_SELECTIVE_COMPLETION : 0;

	OK(fi_endpoint(node->domain, info ? info : node->info, &node->ep, node));
	OK(fi_ep_bind(node->ep, node->eq ? &node->eq->fid : &node->av->fid, 0));
	OK(fi_ep_bind(node->ep, &node->tx->fid, FI_TRANSMIT | selective));
	OK(fi_ep_bind(node->ep, &node->rx->fid, FI_RECV | selective));
	if (node->sent) {
		OK(fi_ep_bind(node->ep, &node->sent->fid, FI_SEND));
		OK(fi_ep_bind(node->ep, &node->received->fid, FI_RECV));
		OK(fi_ep_bind(node->ep, &node->reads->fid, FI_READ));
		OK(fi_ep_bind(node->ep, &node->writes->fid, FI_WRITE));
	}
	if (node->remote_reads) {
		OK(fi_ep_bind(node->ep, &node->remote_reads->fid, FI_REMOTE_READ));
		OK(fi_ep_bind(node->ep, &node->remote_writes->fid, FI_REMOTE_WRITE));
	}
	if (node->options.before_enabling)
		node->options.before_enabling(node);
	OK(fi_enable(node->ep));
}

void open_node(struct node *node, struct options options)
{
	open_domain(node, options);
	open_endpoint(node, NULL);
}

void close_node(struct node *node)
{
	/* Each of these starts with its fid, and each depends only on later ones. */
	void *objects[] = {node->ep,	   node->pep,	 node->av,	     node->eq,
			   node->tx,	   node->rx,	 node->sent,	     node->received,
			   node->reads,	   node->writes, node->remote_reads, node->remote_writes,
			   node->wait_set, node->domain, node->fabric};

	for (size_t i = 0; i < node_count; i++)
		if (nodes[i] == node)
			nodes[i] = nodes[--node_count];
	for (size_t i = 0; i < MAX_REGIONS; i++)
		if (node->regions[i])
			cr_expect_eq(fi_close(&node->regions[i]->fid), 0);
	for (size_t i = 0; i < COUNT(objects); i++)
		if (objects[i])
			cr_expect_eq(fi_close(objects[i]), 0, "object %zu of a node did not close",
				     i);
	fi_freeinfo(node->info);
	*node = (struct node){0};
}

void close_all(void)
{
	while (node_count)
		close_node(nodes[0]);
}

void drive_all(void)
{
	for (size_t i = 0; i < node_count; i++)
		if (!nodes[i]->paused)
			fi_cq_read(nodes[i]->rx, NULL, 0);
}

struct name name_of(struct fid *endpoint)
{
	struct name name = {.length = sizeof(name.bytes)};

	OK(fi_getname(endpoint, name.bytes, &name.length));
	return name;
}

uint8_t *short_secret_of(struct name *name)
{
	bool is_ipv6 = *name->bytes == AF_INET6;

	return (uint8_t *)name->bytes + (is_ipv6 ? offsetof(struct sockaddr_in6, sin6_flowinfo)
						 : offsetof(struct sockaddr_in, sin_zero));
}

struct name without_secret(struct name name)
{
	uint8_t *lower = short_secret_of(&name);
	uint8_t *upper =
		*name.bytes == AF_INET6
			? (uint8_t *)name.bytes + offsetof(struct sockaddr_in6, sin6_scope_id)
			: lower + 4;

	memset(lower, 0, 3);
	/* docs/protocol.md says when the rest is secret too. */
	if (!over_shm() && upper[3] >= 0xc0 && upper[3] < 0xe0) {
		lower[3] = 0;
		memset(upper, 0, 4);
	}
	memset(name.bytes + LONG_SECRET_AT, 0, sizeof(name.bytes) - LONG_SECRET_AT);
	return name;
}

void port_of(struct name name, char port[8])
{
	struct sockaddr_in address;

	memcpy(&address, name.bytes, sizeof(address));
	snprintf(port, 8, "%u", ntohs(address.sin_port));
}

fi_addr_t insert_name(struct node *node, struct name name)
{
	fi_addr_t address;

	EXPECT_RESULT(fi_av_insert(node->av, name.bytes, 1, &address, 0, NULL), 1);
	return address;
}

fi_addr_t introduce(struct node *node, struct node *other)
{
	return insert_name(node, name_of(&other->ep->fid));
}

void start_listening(struct node *node)
{
	OK(fi_passive_ep(node->fabric, node->info, &node->pep, NULL));
	OK(fi_pep_bind(node->pep, &node->eq->fid, 0));
	OK(fi_listen(node->pep));
}

size_t expect_event(struct node *node, uint32_t type, struct fi_info **info, void *data)
{
	union {
		struct fi_eq_cm_entry entry;
		char bytes[256];
	} event;
	uint32_t found;
	ssize_t size;

	AWAIT((size = fi_eq_read(node->eq, &found, &event, sizeof(event), 0)) != -FI_EAGAIN);
	cr_assert_geq(size, (ssize_t)sizeof(event.entry), "fi_eq_read: %s",
		      fi_strerror((int)-size));
	cr_assert_eq(found, type);
	cr_assert_eq(event.entry.fid, type == FI_CONNREQ ? &node->pep->fid : &node->ep->fid);
	if (info)
		*info = event.entry.info;
	if (data)
		memcpy(data, event.entry.data, (size_t)size - sizeof(event.entry));
	return (size_t)size - sizeof(event.entry);
}

void connect_pair_at(const void *address)
{
	struct fi_info *request;

	OK(fi_connect(a.ep, address, NULL, 0));
	expect_event(&b, FI_CONNREQ, &request, NULL);
	open_endpoint(&b, request);
	fi_freeinfo(request);
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	expect_event(&b, FI_CONNECTED, NULL, NULL);
}

void open_strangers(struct options options)
{
	open_node(&a, options);
	open_domain(&b, options);
	if (options.type == FI_EP_MSG) {
		start_listening(&b);
		connect_pair_at(name_of(&b.pep->fid).bytes);
		return;
	}
	open_endpoint(&b, NULL);
	a.peer = introduce(&a, &b);
	b.peer = introduce(&b, &a);
}

static void greet(struct node *from, struct node *to)
{
	char word[8] = "";
	struct fi_msg receive = {.msg_iov = &(struct iovec){word, sizeof(word)},
				 .iov_count = 1,
				 .addr = FI_ADDR_UNSPEC};

	OK(fi_recvmsg(to->ep, &receive, FI_COMPLETION));
	OK(fi_inject(from->ep, "hello", sizeof("hello"), from->peer));
	expect_entry(to->rx);
	cr_assert_str_eq(word, "hello");
	if (from->sent) {
		OK(fi_cntr_set(from->sent, 0));
		OK(fi_cntr_set(to->received, 0));
	}
}

void open_pair(struct options options)
{
	uint64_t packets = over_verbs() ? device_packets() : 0;

	open_strangers(options);
	greet(&a, &b);
	greet(&b, &a);
	expect_transport(a.ep);
	if (over_verbs())
		cr_assert(!ring_mappings() && device_packets() > packets,
			  "the device did not carry the data");
	else
		EXPECT_RESULT(ring_mappings(), over_shm() ? 2 : 0);
}

void open_loop(struct options options)
{
	open_node(&a, options);
	a.peer = introduce(&a, &a);
	greet(&a, &a);
}
