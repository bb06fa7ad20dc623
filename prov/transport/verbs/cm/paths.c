/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * On InfiniBand, rdma_cm asks the subnet manager for the path of every call, and that may be absent
 * for a minute while the fabric carries on. So a host's path is kept and used again, until a call
 * casts doubt on it. A *check* asks for the path to our own port, only to see if the manager
 * answers.
 */
#include <infiniband/sa.h>

#include "../internal.h"

#define CHECK_INTERVAL_MS 250
#define SLOW_ANSWER_MS 200
#define LONGEST_ABSENCE_MS 120000 /* Three times what OpenSM takes to fail over. */
#define EXACTLY (2 << 6) /* A path record's selector. */

struct known_path {
	struct weft_list node;
	struct ibv_path_record record;
	__be16 pkey; /* The address's. */
	uint16_t own_lid; /* At the time. */
	bool is_doubted;
	uint8_t traffic_class; /* The manager's policy may give each class another service level. */
};

static uint64_t hash_gid(const union ibv_gid *gid)
{
	return weft_hash_mix(gid->global.interface_id);
}

static uint64_t hash_path(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return hash_gid(&WEFT_CONTAINER(node, struct known_path, node)->record.dgid);
}

static bool has_manager(const struct weft_verbs *verbs)
{
	return verbs->md->route.lid;
}

static struct known_path *find(struct weft_verbs *verbs, const struct rdma_cm_id *id,
			       uint8_t traffic_class)
{
	const struct rdma_ib_addr *ends = &id->route.addr.addr.ibaddr;

	WEFT_FOREACH(struct known_path, path,
		     weft_hash_bucket(&verbs->paths.known, hash_gid(&ends->dgid)), node)
		if (!memcmp(&path->record.dgid, &ends->dgid, sizeof(ends->dgid)) &&
		    path->pkey == ends->pkey && path->traffic_class == traffic_class)
			return path;
	return NULL;
}

static struct ibv_path_record record_of(const struct ibv_sa_path_rec *path)
{
	return (struct ibv_path_record){
		.dgid = path->dgid,
		.sgid = path->sgid,
		.dlid = path->dlid,
		.slid = path->slid,
		.flowlabel_hoplimit = htonl(ntohl(path->flow_label) << 8 | path->hop_limit),
		.tclass = path->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = path->pkey,
		.qosclass_sl = htons(path->sl),
		.mtu = EXACTLY | path->mtu,
		.rate = EXACTLY | path->rate,
		.packetlifetime = EXACTLY | path->packet_life_time};
}

/* A request's lifetime includes the caller's delays, so it would grow with each call back. */
void weft_paths_learn(struct weft_verbs *verbs, const struct rdma_cm_id *id, uint8_t traffic_class)
{
	if (!has_manager(verbs) || !id->route.num_paths)
		return;
	struct known_path *path = find(verbs, id, traffic_class);
	struct ibv_path_record record = record_of(id->route.path_rec);

	if (path)
		record.packetlifetime = path->record.packetlifetime;
	else if ((path = malloc(sizeof(*path))))
		weft_hash_insert(&verbs->paths.known, &path->node, hash_gid(&record.dgid));
	else
		return;
	path->record = record;
	path->pkey = id->route.addr.addr.ibaddr.pkey;
	path->is_doubted = false;
	path->own_lid = verbs->md->route.lid;
	path->traffic_class = traffic_class;
}

static bool was_silent_lately(const struct weft_verbs *verbs)
{
	uint64_t silent_at_ms = verbs->paths.silent_at_ms;

	return silent_at_ms && weft_clock_ms() - silent_at_ms <
				       weft_max(verbs->md->timeout_ms, 2 * WEFT_RESOLVE_TIMEOUT_MS);
}

void weft_paths_note_silence(struct weft_verbs *verbs)
{
	if (!has_manager(verbs))
		return;
	if (!was_silent_lately(verbs)) {
		weft_warn(FI_LOG_EP_CTRL, "the subnet manager does not answer %s",
			  verbs->md->port.name);
		verbs->paths.silent_since_ms = weft_clock_ms();
	}
	verbs->paths.silent_at_ms = weft_clock_ms();
}

/* The kernel cannot even ask while it does not know where the manager is. */
static int ask_manager(struct weft_verbs *verbs, struct rdma_cm_id *id)
{
	if (!rdma_resolve_route(id, WEFT_RESOLVE_TIMEOUT_MS))
		return 0;
	if (errno != EAGAIN)
		return weft_failed(FI_LOG_EP_CTRL, "rdma_resolve_route");
	weft_paths_note_silence(verbs);
	return -FI_EHOSTUNREACH;
}

/* A probe follows a call that is unanswered. While the manager is away, no LID can change. */
int weft_paths_resolve(struct weft_verbs_lane *lane)
{
	struct weft_verbs *verbs = lane->verbs;
	const struct known_path *path =
		has_manager(verbs) ? find(verbs, lane->id, lane->traffic_class) : NULL;
	struct ibv_path_data data = {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
					      IBV_PATH_FLAG_BIDIRECTIONAL};

	if (!path || path->own_lid != verbs->md->route.lid ||
	    ((path->is_doubted || !rdma_get_dst_port(lane->id)) && !weft_paths_miss_manager(verbs)))
		return ask_manager(verbs, lane->id);
	data.path = path->record;
	lane->has_kept_path = !rdma_set_option(lane->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data,
					       sizeof(data));
	return lane->has_kept_path ? 0 : ask_manager(verbs, lane->id);
}

bool weft_paths_doubt(struct weft_verbs_lane *lane)
{
	struct known_path *path =
		lane->has_kept_path ? find(lane->verbs, lane->id, lane->traffic_class) : NULL;

	if (!path || weft_paths_miss_manager(lane->verbs))
		return false;
	path->is_doubted = true;
	return true;
}

static void end_check(struct weft_paths *paths)
{
	if (paths->check)
		rdma_destroy_id(paths->check);
	paths->check = NULL;
}

void weft_paths_check(struct weft_verbs *verbs)
{
	struct weft_paths *paths = &verbs->paths;
	union weft_sockaddr own;

	if (!has_manager(verbs) || paths->check ||
	    weft_clock_ms() < paths->checked_at_ms + CHECK_INTERVAL_MS)
		return;
	paths->checked_at_ms = weft_clock_ms();
	weft_address_export_bare(&verbs->md->port.address, &own);
	if (rdma_create_id(verbs->connection_channel, &paths->check, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(paths->check, &own.any, &own.any, WEFT_RESOLVE_TIMEOUT_MS))
		end_check(paths);
}

void weft_paths_on_check(struct weft_verbs *verbs, enum rdma_cm_event_type type, int status)
{
	struct weft_paths *paths = &verbs->paths;

	if (type == RDMA_CM_EVENT_ADDR_RESOLVED && !ask_manager(verbs, paths->check)) {
		paths->asked_at_ms = weft_clock_ms();
		return;
	}
	if (type == RDMA_CM_EVENT_ROUTE_ERROR && status == -ETIMEDOUT)
		weft_paths_note_silence(verbs);
	paths->asked_at_ms = 0;
	end_check(paths);
}

bool weft_paths_miss_manager(struct weft_verbs *verbs)
{
	uint64_t asked_at_ms = verbs->paths.asked_at_ms;

	if (asked_at_ms && weft_clock_ms() > asked_at_ms + SLOW_ANSWER_MS)
		weft_paths_note_silence(verbs);
	return was_silent_lately(verbs);
}

bool weft_verbs_awaits_manager(struct weft_iface *iface)
{
	struct weft_verbs *verbs = weft_verbs_of(iface);

	return weft_paths_miss_manager(verbs) &&
	       weft_clock_ms() < verbs->paths.silent_since_ms + LONGEST_ABSENCE_MS;
}

void weft_paths_init(struct weft_paths *paths)
{
	weft_hash_init(&paths->known, hash_path);
}

void weft_paths_destroy(struct weft_paths *paths)
{
	end_check(paths);
	for (size_t bucket = 0; bucket <= paths->known.mask; bucket++)
		WEFT_FOREACH(struct known_path, path, weft_hash_bucket(&paths->known, bucket), node)
			free(path);
	weft_hash_destroy(&paths->known);
}
