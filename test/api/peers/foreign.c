/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts without an RDMA device: who is offered weft there, and what their names mean elsewhere. */
#include <sys/socket.h>

#include "../support/namespace.h"

SUITE(foreign);

#define REASON "another host"

static bool is_offered(uint64_t caps, const char *provider)
{
	struct fi_info *hints = hints_for((struct options){.caps = FI_MSG | caps}), *list = NULL;
	bool found = false;

	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
	fi_getinfo(api_version(), NULL, NULL, 0, hints, &list);
	for (const struct fi_info *info = list; info; info = info->next)
		found |= !strcmp(info->fabric_attr->prov_name, "weft");
	fi_freeinfo(hints);
	fi_freeinfo(list);
	return found;
}

static bool is_offered_under(const char *variable, const char *value, uint64_t caps)
{
	setenv(variable, value, 1);
	bool found = is_offered(caps, NULL);

	unsetenv(variable);
	return found;
}

/* libfabric has read its own filter by then, so only weft's answers differ. */
static void stop_naming_weft(void)
{
	cr_assert(is_offered(FI_REMOTE_COMM, NULL));
	unsetenv("FI_PROVIDER");
}

Test(foreign, over_shm_remote_reach_is_offered_only_to_those_who_name_weft)
{
	stop_naming_weft();
	cr_assert(!is_offered(FI_REMOTE_COMM, NULL));
	cr_assert(LOGGED("FI_PROVIDER=weft"));
	cr_assert(!is_offered(FI_LOCAL_COMM | FI_REMOTE_COMM, NULL));
	cr_assert(!is_offered_under("FI_PROVIDER", "^verbs", FI_REMOTE_COMM));
	cr_assert(!is_offered_under("FI_PROVIDER", "weft2", FI_REMOTE_COMM));
	cr_assert(is_offered(FI_LOCAL_COMM, NULL) && is_offered(0, NULL));
	cr_assert(is_offered(FI_REMOTE_COMM, "weft"));
	cr_assert(is_offered_under("FI_PROVIDER", "tcp,weft", FI_REMOTE_COMM));
	cr_assert(is_offered_under("OMPI_MCA_mtl_ofi_provider_include", "weft", FI_REMOTE_COMM));
}

Test(foreign, over_shm_a_rank_that_leaves_its_reach_open_is_not_offered_weft)
{
	stop_naming_weft();
	cr_assert(!is_offered_under("PMI_RANK", "0", 0));
	cr_assert(!is_offered_under("PMIX_RANK", "0", 0));
	cr_assert(is_offered_under("PMI_RANK", "0", FI_LOCAL_COMM));
}

Test(foreign, over_verbs_remote_reach_is_offered_to_all)
{
	stop_naming_weft();
	cr_assert(is_offered(FI_REMOTE_COMM, NULL));
}

static struct options options;

/* Takes the port that it is told, as if it had drawn the same one by chance. */
static void tell_name_on_another_host(int socket)
{
	char port[8];
	struct name name;

	become_another_host();
	EXPECT_RESULT(recv(socket, port, sizeof(port), 0), sizeof(port));
	options.port = port;
	open_domain(&b, options);
	if (options.type == FI_EP_MSG)
		start_listening(&b);
	else
		open_endpoint(&b, NULL);
	name = name_of(b.pep ? &b.pep->fid : &b.ep->fid);
	tell(socket, &name, sizeof(name));
}

/* Opens a and b, and returns the name of b's double. Waiting out the timeout is a failure. */
static struct name open_beside_a_double(enum fi_ep_type type, uint64_t caps)
{
	struct name name;
	char port[8];

	setenv("FI_WEFT_TIMEOUT", "1000", 1);
	options = (struct options){.type = type, .caps = caps};
	struct child other = start_child(tell_name_on_another_host);
	open_node(&a, options);
	open_domain(&b, options);
	if (type == FI_EP_MSG)
		start_listening(&b);
	else
		open_endpoint(&b, NULL);
	port_of(name_of(b.pep ? &b.pep->fid : &b.ep->fid), port);
	tell(other.socket, port, sizeof(port));
	hear(other.socket, &name, sizeof(name));
	await_child(other);
	return name;
}

static void expect_unreachable(struct fid_cq *cq)
{
	struct fi_cq_err_entry error = expect_error(cq, FI_EHOSTUNREACH);

	cr_assert(strstr(fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0), REASON));
}

/* The message for the double fails, and the next one is the first that b gets. */
static void expect_nothing_astray(void)
{
	char in[8] = "";

	OK(fi_recv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, "astray", sizeof("astray"), NULL, a.peer, NULL));
	expect_unreachable(a.tx);
	OK(fi_inject(a.ep, "meant", sizeof("meant"), introduce(&a, &b)));
	expect_entry(b.rx);
	cr_assert_str_eq(in, "meant");
	expect_transport(a.ep);
}

Test(foreign, a_message_for_another_hosts_port_fails_and_reaches_nobody_here)
{
	struct name name = open_beside_a_double(FI_EP_RDM, FI_MSG);

	a.peer = insert_name(&a, name);
	expect_nothing_astray();
}

Test(foreign, datagram_for_another_hosts_port_fails_too)
{
	struct name name = open_beside_a_double(FI_EP_DGRAM, FI_MSG);

	a.peer = insert_name(&a, name);
	expect_nothing_astray();
}

Test(foreign, a_name_keeps_its_host_as_a_string)
{
	struct name name = open_beside_a_double(FI_EP_RDM, FI_MSG);
	char text[128];

	fi_av_straddr(a.av, name.bytes, text, &(size_t){sizeof(text)});
	EXPECT_RESULT(fi_av_insertsvc(a.av, text, NULL, &a.peer, 0, NULL), 1);
	expect_nothing_astray();
}

Test(foreign, a_receive_from_another_host_fails)
{
	struct name name = open_beside_a_double(FI_EP_RDM, FI_MSG | FI_DIRECTED_RECV);

	a.peer = insert_name(&a, name);
	OK(fi_recv(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_unreachable(a.rx);
}

Test(foreign, a_call_to_another_hosts_port_fails_and_reaches_nobody_here)
{
	struct name name = open_beside_a_double(FI_EP_MSG, FI_MSG);
	struct fi_eq_err_entry error = {0};
	ssize_t result;

	OK(fi_connect(a.ep, name.bytes, NULL, 0));
	AWAIT((result = fi_eq_read(a.eq, &(uint32_t){0}, blank(256), 256, 0)) != -FI_EAGAIN);
	EXPECT_RESULT(result, -FI_EAVAIL);
	EXPECT_RESULT(fi_eq_readerr(a.eq, &error, 0), sizeof(error));
	cr_assert_eq(error.err, FI_EHOSTUNREACH);
	cr_assert(strstr(fi_eq_strerror(a.eq, error.prov_errno, NULL, NULL, 0), REASON));
	EXPECT_RESULT(fi_eq_read(b.eq, &(uint32_t){0}, blank(256), 256, 0), -FI_EAGAIN);
}

Test(foreign, another_hosts_name_is_no_destination_and_no_name_of_ours)
{
	struct name name = open_beside_a_double(FI_EP_RDM, FI_MSG);
	struct fi_info *hints = hints_for(options), *info;
	struct fid_ep *ep;

	hints->addr_format = FI_SOCKADDR_IN;
	hints->dest_addr = memcpy(malloc(name.length), name.bytes, name.length);
	hints->dest_addrlen = name.length;
	EXPECT_RESULT(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	cr_assert(LOGGED(REASON));
	fi_freeinfo(hints);

	OK(fi_endpoint(a.domain, a.info, &ep, NULL));
	EXPECT_RESULT(fi_setname(&ep->fid, name.bytes, name.length), -FI_EADDRNOTAVAIL);
	OK(fi_close(&ep->fid));
}
