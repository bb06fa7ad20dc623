/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. A map is a table too: its handles are the same indices. */
#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>

#include "objects.h"

#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR)

/* One call's insertions. It reports on each address in two arrays, and either may be NULL. */
struct insertion {
	struct weft_av *av;
	fi_addr_t *indices;
	int *errors;
	size_t position;
	int inserted;
	struct weft_host_ips host_ips;
};

static int start_insertion(struct insertion *insertion, struct fid_av *av, fi_addr_t *indices,
			   uint64_t flags, void *context)
{
	*insertion = (struct insertion){.av = weft_av_of(&av->fid),
					.indices = indices,
					.errors = flags & FI_SYNC_ERR ? context : NULL};
	return weft_check_flags(flags, INSERT_FLAGS, FI_LOG_AV, "inserting addresses");
}

static int finish_insertion(struct insertion *insertion)
{
	weft_host_ips_release(&insertion->host_ips);
	return insertion->inserted;
}

/* `status` is the outcome of working out the name. */
static void insert_next(struct insertion *insertion, struct weft_name name, int status)
{
	struct weft_domain *domain = insertion->av->domain;
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	struct weft_address address;

	if (!status && !name.address.port)
		status = weft_refuse(FI_EINVAL, FI_LOG_AV,
				     "cannot insert %s: no endpoint has port 0",
				     weft_address_text(&name.address).text);
	if (!status) {
		insertion->host_ips.status = 0;
		address = weft_port_localize_among(&domain->port, &name.address,
						   &insertion->host_ips);
		status = insertion->host_ips.status;
	}
	if (!status) {
		weft_domain_lock(domain);
		if (!name.secret.kind)
			name.secret = weft_ticket_from(insertion->av, &address);
		status = weft_av_insert(insertion->av, &address, &name, &index);
		weft_domain_unlock(domain);
	}
	if (insertion->indices)
		insertion->indices[insertion->position] = index;
	if (insertion->errors)
		insertion->errors[insertion->position] = -status;
	insertion->position++;
	insertion->inserted += !status;
}

static int family_of(struct fid_av *av)
{
	return weft_av_of(&av->fid)->domain->port.address.family;
}

static bool has_long_names(struct fid_av *av)
{
	return weft_av_of(&av->fid)->domain->has_long_names;
}

/* Whether the vector has endpoints, and all of them would be refused by a peer with this mark. */
static bool is_of_another_job(struct weft_av *av, unsigned mark)
{
	weft_domain_lock(av->domain);
	bool foreign = !weft_list_empty(&av->endpoints);
	WEFT_FOREACH(struct weft_endpoint, endpoint, &av->endpoints, av_node)
		foreign &= weft_job_mark(&endpoint->base.attr.job_key) != mark;
	weft_domain_unlock(av->domain);
	return foreign;
}

/* The whole call fails, since MPICH and its kin look only at the sign of the result. */
static int check_jobs(struct weft_av *av, const char *addresses, size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++) {
		struct weft_name name;

		if (weft_name_import(&name, addresses + i * size, size,
				     av->domain->has_long_names) ||
		    !name.job_mark || !is_of_another_job(av, name.job_mark))
			continue;
		weft_alert(FI_LOG_AV,
			   "refusing the address %s: its job key is not ours; "
			   "give every process the same FI_WEFT_JOB_KEY or auth_key",
			   weft_address_text(&name.address).text);
		return -FI_EACCES;
	}
	return 0;
}

static int av_insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	size_t size = weft_name_size(family_of(av), has_long_names(av));
	struct insertion insertion;
	int status = start_insertion(&insertion, av, indices, flags, context);

	if (status)
		return status;
	if (count > INT_MAX || (count && !addresses))
		return weft_refuse(FI_EINVAL, FI_LOG_AV, "cannot insert %zu addresses from %p",
				   count, addresses);
	status = check_jobs(insertion.av, addresses, count, size);
	if (status)
		return status;
	for (size_t i = 0; i < count; i++) {
		struct weft_name name;

		status = weft_name_import(&name, (const char *)addresses + i * size, size,
					  has_long_names(av));
		if (status || name.address.family != family_of(av))
			status = weft_refuse(
				FI_EINVAL, FI_LOG_AV,
				"address %zu is not a socket address of the domain's family", i);
		insert_next(&insertion, name, status);
	}
	return finish_insertion(&insertion);
}

static int av_insertsvc(struct fid_av *av, const char *node, const char *service, fi_addr_t *index,
			uint64_t flags, void *context)
{
	struct insertion insertion;
	struct weft_name name;
	int status = start_insertion(&insertion, av, index, flags, context);

	if (status)
		return status;
	status = weft_name_resolve(&name, node, service, family_of(av), false);
	insert_next(&insertion, name, status);
	return finish_insertion(&insertion);
}

/* Counts on in the number that ends a host's name, and keeps its width. */
static bool count_on(const char *first, size_t steps, char *result, size_t size)
{
	size_t length = strlen(first), stem = length;

	while (stem && isdigit((unsigned char)first[stem - 1]))
		stem--;
	return stem < length &&
	       (size_t)snprintf(result, size, "%.*s%0*llu", (int)stem, first, (int)(length - stem),
				strtoull(first + stem, NULL, 10) + steps) < size;
}

/* Resolves the node that comes so many steps after the first. */
static int resolve_later_node(struct weft_name *name, const char *first, size_t steps,
			      const char *service, int family)
{
	char node[NI_MAXHOST];

	if (!steps || inet_pton(family, first, &(struct in6_addr){0}) == 1) {
		int status = weft_name_resolve(name, first, service, family, false);

		if (status || weft_address_advance(&name->address, steps))
			return status;
	} else if (count_on(first, steps, node, sizeof(node))) {
		return weft_name_resolve(name, node, service, family, false);
	}
	return weft_refuse(FI_EINVAL, FI_LOG_AV, "no node comes %zu after \"%.*s\"", steps,
			   (int)strcspn(first, "?"), first);
}

/* `status` is the outcome of resolving the first. */
static void insert_services(struct insertion *insertion, struct weft_name name, size_t count,
			    int status)
{
	for (size_t i = 0; i < count; i++) {
		if (!status && i && !++name.address.port)
			status = weft_refuse(FI_EINVAL, FI_LOG_AV, "no port comes after 65535");
		insert_next(insertion, name, status);
	}
}

static int av_insertsym(struct fid_av *av, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
	struct insertion insertion;
	int status = start_insertion(&insertion, av, indices, flags, context);
	size_t count;

	if (status)
		return status;
	if (!node || !service || __builtin_mul_overflow(nodes, services, &count) || count > INT_MAX)
		return weft_refuse(FI_EINVAL, FI_LOG_AV,
				   "fi_av_insertsym needs a node, a service, and int counts");
	for (size_t i = 0; count && i < nodes; i++) {
		struct weft_name name = {0};

		status = resolve_later_node(&name, node, i, service, family_of(av));
		insert_services(&insertion, name, services, status);
	}
	return finish_insertion(&insertion);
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
	struct weft_name name = weft_av_name_at(av, index & av->index_mask);
	weft_domain_unlock(av->domain);
	if (!name.address.family)
		return weft_refuse(FI_EINVAL, FI_LOG_AV,
				   "cannot look up an address that is not in the vector");
	weft_name_export(&name, has_long_names(fid), buffer, length);
	return 0;
}

static const char *av_straddr(struct fid_av *av, const void *bytes, char *buffer, size_t *length)
{
	struct weft_name name;

	weft_name_import(&name, bytes, SIZE_MAX, has_long_names(av));
	*length = (size_t)weft_name_print(&name, buffer, buffer ? *length : 0) + 1;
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
	weft_object_free(av);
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
	struct weft_av *av = status ? NULL : weft_object_alloc(sizeof(*av));

	if (!av)
		return status ? status : -FI_ENOMEM;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &weft_av_ops}, &av_calls};
	av->domain = weft_domain_of(&domain->fid);
	weft_av_init(av, (unsigned)attr->rx_ctx_bits);
	av->domain->users++;
	*result = &av->fid;
	return 0;
}
