/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests share that ask, check and begin as other projects' libraries do. */
#ifndef WEFT_TEST_API_CLIENT_H
#define WEFT_TEST_API_CLIENT_H

#include <netinet/in.h>
#include <stdio.h>

#include "../support/window.h"

#define CLIENT_SUITE(name) TestSuite(name, .init = client_start, .fini = client_finish)
#define ANY_ACCESS (FI_READ | FI_WRITE | READ_WRITE)
#define BOTH_REACHES (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* Goes through the latest answer's entries of one provider. */
#define FOR_OFFERS(offer, provider)                                     \
	for (struct fi_info *offer = offer_of(offers, provider); offer; \
	     offer = offer_of(offer->next, provider))

static struct fi_info *hints, *offers;

static inline void client_start(void)
{
	harness_start();
	place_payloads(0);
	hints = fi_allocinfo();
	hints->ep_attr->type = FI_EP_RDM;
}

static inline void client_finish(void)
{
	fi_freeinfo(hints);
	fi_freeinfo(offers);
	harness_finish();
}

/* As weft_info --env --as does. libfabric reads these once, at the test's first question. */
static inline void answer_as(const char *aliases, const char *providers)
{
	const char *folder = getenv("FI_PROVIDER_PATH");
	char *path;

	cr_assert(folder && asprintf(&path, "%s/weft-aliases:%s", folder, folder) > 0);
	setenv("FI_PROVIDER_PATH", path, 1);
	setenv("FI_PROVIDER", providers, 1);
	setenv("FI_WEFT_AS", aliases, 1);
	free(path);
}

static inline void name_provider(const char *provider)
{
	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
}

static inline int ask_with(const struct fi_info *wishes, uint32_t version, const char *source)
{
	fi_freeinfo(offers);
	offers = NULL;
	return fi_getinfo(version < fi_version() ? version : fi_version(), source,
			  source ? "0" : NULL, source ? FI_SOURCE : 0, wishes, &offers);
}

static inline int ask(unsigned minor_version)
{
	return ask_with(hints, FI_VERSION(1, minor_version), NULL);
}

static inline struct fi_info *offer_of(struct fi_info *list, const char *provider)
{
	while (list && strcmp(list->fabric_attr->prov_name, provider) != 0)
		list = list->next;
	return list;
}

/* What is left of a name that has been a string, or a key of a hash table. */
static inline struct name rebuilt(struct name name)
{
	struct sockaddr_in whole, bare = {.sin_family = AF_INET};

	memcpy(&whole, name.bytes, sizeof(whole));
	cr_assert_eq(whole.sin_family, AF_INET);
	bare.sin_addr = whole.sin_addr;
	bare.sin_port = whole.sin_port;
	name = (struct name){.length = sizeof(bare)};
	memcpy(name.bytes, &bare, sizeof(bare));
	return name;
}

/* Clients propose a key, and address memory as the answer tells them. */
static inline struct window enroll(struct node *node, void *bytes, size_t length, uint64_t access,
				   uint64_t key)
{
	int mode = node->info->domain_attr->mr_mode;
	struct fid_mr **mr = node->regions;

	while (*mr)
		mr++;
	OK(fi_mr_reg(node->domain, bytes, length, access, 0, key, 0, mr, NULL));
	cr_assert(mode & FI_MR_PROV_KEY || fi_mr_key(*mr) == key);
	return (struct window){*mr, bytes, mode & FI_MR_VIRT_ADDR ? (uintptr_t)bytes : 0,
			       fi_mr_key(*mr)};
}

static inline void expect_tagged(struct fid_ep *from, size_t length, fi_addr_t source, void *desc,
				 void *in)
{
	OK(fi_trecv(b.ep, in, length, desc, source, 7, 0, in));
	POST(fi_tsend(from, patterned(length, 3), length, NULL, a.peer, 7, NULL));
	cr_assert_eq(expect_entry(b.rx).len, length);
	expect_entry(a.tx);
	expect_pattern(in, length, 3);
}

/* Two messages with remote data land in one buffer. */
static inline void expect_multi_receive(struct fid_ep *from, fi_addr_t peer, struct fid_ep *to)
{
	struct iovec pool = {blank(MIB), MIB};

	OK(fi_recvmsg(to, &(struct fi_msg){&pool, NULL, 1, FI_ADDR_UNSPEC, pool.iov_base, 0},
		      FI_MULTI_RECV));
	for (unsigned i = 1; i <= 2; i++) {
		POST(fi_senddata(from, patterned(KIB, i), KIB, NULL, i, peer, NULL));
		struct fi_cq_tagged_entry entry = expect_entry(b.rx);
		cr_assert(entry.op_context == pool.iov_base && entry.data == i && entry.len == KIB);
		expect_pattern(entry.buf, KIB, i);
		expect_entry(a.tx);
	}
}

static inline void set_least_room(struct fid_ep *ep)
{
	OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){4 * KIB},
		     sizeof(size_t)));
}

/* The target learns of a write from its queue, without having posted a receive. */
static inline void expect_announced_write(struct window window, uint64_t flags)
{
	post_rma(patterned(LONG_LENGTH, 4), LONG_LENGTH, window, 0, FI_REMOTE_CQ_DATA | flags);
	cr_assert(expect_entry(b.rx).flags & FI_REMOTE_CQ_DATA);
	expect_pattern(window.bytes, LONG_LENGTH, 4);
	expect_entry(a.tx);
}

#endif
