/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each way of naming an endpoint is tried on libfabric's tcp provider and on weft, on a host with
 * two IPs. A trial writes down what it sees, and the two accounts must be the same.
 */
#include <arpa/inet.h>
#include <stdio.h>

#include "../support/namespace.h"

static void start(void)
{
	harness_start();
	setenv("FI_PROVIDER", "weft,tcp", 1);
}

TestSuite(as_tcp, .init = start, .fini = harness_finish);

/* Tests that share a guest share its ports. */
#define PORT "7400"
#define CALLED_PORT "7401"
#define CLIENT_PORT 7402
#define CONTESTED_PORT "7403"
#define RENAMED_PORT 7404
#define FIRST_FREE_PORT 32768

static const char *provider;
static FILE *account;

static char *account_of(const char *name, void (*trial)(void))
{
	char *text;
	size_t length;

	provider = name;
	account = open_memstream(&text, &length);
	trial();
	close_all();
	OK(fclose(account));
	return text;
}

static void (*chosen_trial)(void);

static void compare(int socket)
{
	(void)socket;
	take_two_ips();
	char *tcp = account_of("tcp", chosen_trial), *weft = account_of("weft", chosen_trial);

	cr_assert(*tcp && !strcmp(tcp, weft), "tcp:%s\n\nweft:%s", tcp, weft);
	free(tcp);
	free(weft);
}

static void expect_as_tcp(void (*trial)(void))
{
	chosen_trial = trial;
	await_child(start_child(compare));
}

/* weft puts the domain's own IP in place of these, so that peers can use the name. */
static bool says_this_host(const char *node)
{
	return !node || !strcmp(node, "0.0.0.0") || !strcmp(node, "localhost");
}

static void note_address(const char *label, const void *sockaddr, bool with_ip)
{
	struct sockaddr_in address = {0};

	if (sockaddr)
		memcpy(&address, sockaddr, sizeof(address));
	fprintf(account, " %s %s", label, sockaddr && with_ip ? inet_ntoa(address.sin_addr) : "");
	if (ntohs(address.sin_port) >= FIRST_FREE_PORT)
		fprintf(account, ":free");
	else if (sockaddr)
		fprintf(account, ":%u", ntohs(address.sin_port));
}

static struct sockaddr_in address_of(const char *ip, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(ip)}};
}

static void hint_address(const char *ip, uint16_t port, void **field, size_t *length)
{
	struct sockaddr_in address = address_of(ip, port);

	*length = sizeof(address);
	*field = memcpy(malloc(*length), &address, *length);
}

struct question {
	const char *node, *service;
	uint64_t flags;
	const char *source, *destination; /* In the hints. */
};

/* Returns NULL if the provider offers nothing. */
static struct fi_info *ask(struct question question)
{
	struct fi_info *hints = hints_for((struct options){.type = FI_EP_MSG, .caps = FI_MSG});
	struct fi_info *info = NULL;

	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = strdup(provider);
	hints->addr_format = FI_SOCKADDR_IN;
	if (question.source)
		hint_address(question.source, CLIENT_PORT, &hints->src_addr, &hints->src_addrlen);
	if (question.destination)
		hint_address(question.destination, 1, &hints->dest_addr, &hints->dest_addrlen);
	fi_getinfo(api_version(), question.node, question.service, question.flags, hints, &info);
	fi_freeinfo(hints);
	cr_assert(!info || !strcmp(info->fabric_attr->prov_name, provider));
	return info;
}

static void ask_in_every_way(void)
{
	static const struct question questions[] = {
		{.node = SECOND_IP, .service = PORT},
		{.node = SECOND_IP, .service = PORT, .flags = FI_SOURCE},
		{.node = SECOND_IP, .service = PORT, .flags = FI_NUMERICHOST},
		{.node = FIRST_IP},
		{.node = FIRST_IP, .flags = FI_SOURCE},
		{.node = FIRST_IP, .service = "ssh"},
		{.node = FIRST_IP, .service = "no-such-service"},
		{.node = FIRST_IP, .service = "-1"},
		{.node = "", .service = PORT},
		{.node = "localhost", .service = PORT},
		{.node = "0.0.0.0", .service = PORT, .flags = FI_SOURCE},
		{.service = PORT, .flags = FI_SOURCE},
		{.node = "other_format://" FIRST_IP ":" PORT},
		{.source = SECOND_IP},
		{.destination = SECOND_IP},
		{.source = SECOND_IP, .destination = FIRST_IP},
		{.node = FIRST_IP, .service = PORT, .source = SECOND_IP},
		{.node = FIRST_IP, .service = PORT, .destination = SECOND_IP},
		{.node = FIRST_IP, .service = PORT, .flags = FI_SOURCE, .source = SECOND_IP},
		{.node = FIRST_IP, .service = PORT, .flags = FI_SOURCE, .destination = SECOND_IP},
	};

	for (const struct question *next = questions; next < questions + COUNT(questions); next++) {
		bool with_ips = !says_this_host(next->node) || next->source || next->destination;
		struct fi_info *info = ask(*next);

		fprintf(account, "\nquestion %td:", next - questions);
		if (info) {
			note_address("from", info->src_addr, with_ips);
			note_address("to", info->dest_addr, with_ips);
		}
		fi_freeinfo(info);
	}
}

Test(as_tcp, nodes_services_and_hints_give_the_same_addresses)
{
	expect_as_tcp(ask_in_every_way);
}

static void open_from(struct node *node, struct question question)
{
	struct fi_info *info = ask(question);

	cr_assert(info);
	open_domain(node,
		    (struct options){.type = FI_EP_MSG, .wait = FI_WAIT_UNSPEC, .info = info});
	fi_freeinfo(info);
}

/* One provider binds the port at the first call, and the other at the last. */
static int listen_at(struct node *node, const char *ip, const char *port)
{
	open_from(node, (struct question){.node = ip, .service = port, .flags = FI_SOURCE});
	int status = fi_passive_ep(node->fabric, node->info, &node->pep, NULL);

	if (status)
		return status;
	OK(fi_pep_bind(node->pep, &node->eq->fid, 0));
	return fi_listen(node->pep);
}

/* Accepts a request, if that is the event. Returns the error of a failed connection, negated. */
static int count_connections(struct node *node)
{
	struct fi_eq_err_entry error = {0};
	struct fi_eq_cm_entry entry;
	uint32_t type;
	ssize_t size = fi_eq_read(node->eq, &type, &entry, sizeof(entry), 0);

	if (size == -FI_EAVAIL && fi_eq_readerr(node->eq, &error, 0) > 0)
		return -error.err;
	if (size < 0 || type != FI_CONNREQ)
		return size > 0 && type == FI_CONNECTED;
	note_address("request from", entry.info->dest_addr, false);
	open_endpoint(node, entry.info);
	fi_freeinfo(entry.info);
	OK(fi_accept(node->ep, NULL, 0));
	return 0;
}

static void note_peer(struct node *node, struct node *other, bool with_ip)
{
	struct name peer = {.length = sizeof(peer.bytes)}, own = name_of(&other->ep->fid);

	OK(fi_getpeer(node->ep, peer.bytes, &peer.length));
	note_address("peer", peer.bytes, with_ip);
	if (peer.length != own.length || memcmp(peer.bytes, own.bytes, own.length) != 0)
		fprintf(account, " (not its own name)");
}

static void note_call(struct question question)
{
	int connected = 0;
	char in[8] = "";

	open_from(&a, question);
	open_endpoint(&a, NULL);
	OK(fi_connect(a.ep, a.info->dest_addr, NULL, 0));
	AWAIT((connected += count_connections(&a) + count_connections(&b)) == 2 || connected < 0);
	if (connected < 0) {
		fprintf(account, " %s", fi_strerror(-connected));
		return;
	}
	note_peer(&a, &b, !says_this_host(question.node));
	note_peer(&b, &a, !says_this_host(question.node));
	OK(fi_recv(b.ep, in, sizeof(in), NULL, 0, NULL));
	POST(fi_inject(a.ep, "hello", sizeof("hello"), 0));
	expect_entry(b.rx);
	fprintf(account, " %s", in);
	if (!strcmp(provider, "weft"))
		expect_transport(a.ep);
}

static void call_every_listener(void)
{
	static const struct {
		const char *listener, *called, *caller;
	} calls[] = {
		{NULL, SECOND_IP, NULL},	  {"0.0.0.0", FIRST_IP, NULL},
		{"0.0.0.0", SECOND_IP, NULL},	  {"0.0.0.0", "localhost", NULL},
		{"localhost", "localhost", NULL}, {FIRST_IP, FIRST_IP, NULL},
		{FIRST_IP, SECOND_IP, NULL},	  {SECOND_IP, FIRST_IP, NULL},
		{SECOND_IP, "localhost", NULL},	  {SECOND_IP, SECOND_IP, FIRST_IP},
	};

	for (size_t i = 0; i < COUNT(calls); i++) {
		fprintf(account, "\ncall %zu:", i);
		OK(listen_at(&b, calls[i].listener, CALLED_PORT));
		note_call((struct question){.node = calls[i].called,
					    .service = CALLED_PORT,
					    .source = calls[i].caller});
		close_all();
	}
}

Test(as_tcp, listeners_take_the_same_calls_and_both_ends_agree_on_their_names)
{
	expect_as_tcp(call_every_listener);
}

static void contest_a_port(void)
{
	const char *const ips[] = {"0.0.0.0", FIRST_IP, SECOND_IP};

	for (size_t i = 0; i < COUNT(ips) * COUNT(ips); i++) {
		const char *first = ips[i / COUNT(ips)], *second = ips[i % COUNT(ips)];

		OK(listen_at(&a, first, CONTESTED_PORT));
		fprintf(account, "\n%s, then %s: %d", first, second,
			listen_at(&b, second, CONTESTED_PORT));
		close_all();
	}
}

Test(as_tcp, two_listeners_share_a_port_only_at_different_ips)
{
	expect_as_tcp(contest_a_port);
}

static void rename_a_listener(void)
{
	struct sockaddr_in names[] = {address_of(FIRST_IP, 0), address_of(SECOND_IP, RENAMED_PORT),
				      address_of("203.0.113.1", RENAMED_PORT)};

	for (size_t i = 0; i < COUNT(names); i++) {
		open_from(&b, (struct question){.node = FIRST_IP, .flags = FI_SOURCE});
		OK(fi_passive_ep(b.fabric, b.info, &b.pep, NULL));
		int status = fi_setname(&b.pep->fid, &names[i], sizeof(names[i]));
		fprintf(account, "\nname %zu: %d", i, status);
		if (!status)
			note_address("at", name_of(&b.pep->fid).bytes, true);
		close_all();
	}
}

Test(as_tcp, a_listener_takes_the_names_of_its_host_and_no_others)
{
	expect_as_tcp(rename_a_listener);
}
