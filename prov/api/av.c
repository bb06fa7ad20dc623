/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. A map is a table too: its handles are the same indices. */
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>

#include "objects.h"

#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR)

/* Where an insertion reports on each of its addresses. Either array may be NULL. */
struct outcomes {
	fi_addr_t *indices;
	int *errors;
};

static int start_insertion(fi_addr_t *indices, uint64_t flags, void *context,
			   struct outcomes *outcomes)
{
	*outcomes = (struct outcomes){indices, flags & FI_SYNC_ERR ? context : NULL};
	return weft_check_flags(flags, INSERT_FLAGS, FI_LOG_AV, "inserting addresses");
}

/* `status` is the outcome of working out the address. Returns the number inserted. */
static int insert_one(struct weft_av *av, const struct weft_address *address, int status,
		      const struct outcomes *outcomes, size_t position)
{
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	if (!status && address->family != av->domain->port.address.family)
		status = -FI_EINVAL;
	if (!status) {
		weft_domain_lock(av->domain);
		status = weft_av_insert(av, address, &index);
		weft_domain_unlock(av->domain);
	}
	if (status == -FI_EINVAL)
		weft_warn(FI_LOG_AV, "address %zu is not a socket address of the domain's family",
			  position);
	if (outcomes->indices)
		outcomes->indices[position] = index;
	if (outcomes->errors)
		outcomes->errors[position] = -status;
	return !status;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	struct weft_av *av = weft_av_of(&fid->fid);
	size_t size = weft_sockaddr_size(av->domain->port.address.family);
	struct outcomes outcomes;
	int inserted = start_insertion(indices, flags, context, &outcomes);

	if (count > INT_MAX || (count && !addresses))
		return weft_refuse(FI_EINVAL, FI_LOG_AV, "cannot insert %zu addresses from %p",
				   count, addresses);
	for (size_t i = 0; inserted >= 0 && i < count; i++) {
		struct weft_address address;
		int status =
			weft_address_import(&address, (const char *)addresses + i * size, size);

		inserted += insert_one(av, &address, status, &outcomes, i);
	}
	return inserted;
}

/* Counts on in the last number of a host name, IPv4 address or service, and keeps its width. */
static bool count_on(const char *first, size_t steps, char *result, size_t size)
{
	size_t length = strlen(first), stem = length;

	while (stem && isdigit((unsigned char)first[stem - 1]))
		stem--;
	if (!steps)
		return (size_t)snprintf(result, size, "%s", first) < size;
	return stem < length &&
	       (size_t)snprintf(result, size, "%.*s%0*llu", (int)stem, first, (int)(length - stem),
				strtoull(first + stem, NULL, 10) + steps) < size;
}

static int insert_named(struct weft_av *av, const char *node, const char *service, int status,
			const struct outcomes *outcomes, size_t position)
{
	const struct weft_port *port = &av->domain->port;
	struct weft_address address;

	if (!status)
		status = weft_address_resolve(&address, node, service, port->address.family, false);
	if (!status)
		address = weft_port_localize(port, &address);
	return insert_one(av, &address, status, outcomes, position);
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *index,
			uint64_t flags, void *context)
{
	struct outcomes outcomes;
	int status = start_insertion(index, flags, context, &outcomes);

	return status ? status
		      : insert_named(weft_av_of(&fid->fid), node, service, 0, &outcomes, 0);
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
	struct outcomes outcomes;
	int inserted = start_insertion(indices, flags, context, &outcomes);
	size_t count;

	if (!node || !service || __builtin_mul_overflow(nodes, services, &count) || count > INT_MAX)
		return weft_refuse(FI_EINVAL, FI_LOG_AV,
				   "fi_av_insertsym needs a node, a service, and int counts");
	for (size_t i = 0; inserted >= 0 && i < count; i++) {
		char host[NI_MAXHOST], port[NI_MAXSERV];
		bool counted = count_on(node, i / services, host, sizeof(host)) &&
			       count_on(service, i % services, port, sizeof(port));

		inserted += insert_named(weft_av_of(&fid->fid), host, port,
					 counted ? 0 : -FI_EINVAL, &outcomes, i);
	}
	return inserted;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct weft_av *av = weft_av_of(&fid->fid);
	int status = weft_check_flags(flags, 0, FI_LOG_AV, "fi_av_remove");

	weft_domain_lock(av->domain);
	/* All or nothing. */
	for (size_t i = 0; !status && i < count; i++)
		if (!weft_av_at(av, indices[i]))
			status = weft_refuse(FI_EINVAL, FI_LOG_AV,
					     "address %zu of the list is not in the vector", i);
	for (size_t i = 0; !status && i < count; i++)
		weft_forget_address(av, indices[i]);
	weft_domain_unlock(av->domain);
	return status;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *buffer, size_t *length)
{
	struct weft_av *av = weft_av_of(&fid->fid);

	weft_domain_lock(av->domain);
	const struct weft_address *address = weft_av_at(av, index & av->index_mask);
	if (address)
		weft_address_copy_out(address, buffer, length);
	weft_domain_unlock(av->domain);
	return address ? 0
		       : weft_refuse(FI_EINVAL, FI_LOG_AV,
				     "cannot look up an address that is not in the vector");
}

static const char *av_straddr(WEFT_UNUSED struct fid_av *av, const void *sockaddr, char *buffer,
			      size_t *length)
{
	struct weft_address address = {0};

	weft_address_import(&address, sockaddr, sizeof(union weft_sockaddr));
	int needed =
		snprintf(buffer, buffer ? *length : 0, "fi_sockaddr_in%s://%s",
			 address.family == AF_INET6 ? "6" : "", weft_address_text(&address).text);
	*length = (size_t)needed + 1;
	return buffer;
}

static int av_close(struct fid *fid)
{
	struct weft_av *av = weft_av_of(fid);
	int status = weft_check_unused(&av->users, FI_LOG_AV, "address vector");

	if (status)
		return status;
	weft_av_destroy(av);
	av->domain->users--;
	free(av);
	return 0;
}

struct fi_ops weft_av_ops = WEFT_FID_OPS(av_close, WEFT_NO_BIND, WEFT_NO_CONTROL);

static struct fi_ops_av av_calls = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.insertsym = av_insertsym,
	WEFT_UNSUPPORTED(fi_ops_av, av_set),
};

static int check_attr(struct fi_av_attr *attr)
{
	if (!attr || attr->type > FI_AV_TABLE)
		return weft_refuse(FI_EINVAL, FI_LOG_AV,
				   "fi_av_open needs attributes with a known type");
	if (attr->name || attr->flags & (FI_EVENT | FI_READ))
		return weft_refuse(FI_ENOSYS, FI_LOG_AV,
				   "named and asynchronous address vectors are not supported");
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > 32)
		return weft_refuse(FI_EINVAL, FI_LOG_AV, "rx_ctx_bits can be 0 to 32, not %d",
				   attr->rx_ctx_bits);
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	return weft_check_flags(attr->flags, FI_SYMMETRIC, FI_LOG_AV, "fi_av_open");
}

int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		 void *context)
{
	int status = check_attr(attr);
	struct weft_av *av = status ? NULL : calloc(1, sizeof(*av));

	if (!av)
		return status ? status : -FI_ENOMEM;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &weft_av_ops}, &av_calls};
	av->domain = weft_domain_of(&domain->fid);
	weft_av_init(av, &av->domain->port.address, (unsigned)attr->rx_ctx_bits);
	av->domain->users++;
	*result = &av->fid;
	return 0;
}
