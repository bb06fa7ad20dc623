/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_WEFT_* settings. The table in settings.c is the one place that declares them. */
#pragma once

#include <rdma/fi_ext_weft.h>
#include <rdma/providers/fi_prov.h>

#include "weft/base/parse.h"

/* Calls try them in this order. The first two are numbered as in enum fi_weft_transport. */
enum weft_transport_id {
	WEFT_OVER_SHM,
	WEFT_OVER_VERBS,
	WEFT_OVER_TCP,
	WEFT_TRANSPORT_COUNT
};

/* A set of transports has a bit for each. */
#define WEFT_SHM (1U << WEFT_OVER_SHM)
#define WEFT_VERBS (1U << WEFT_OVER_VERBS)
#define WEFT_TCP (1U << WEFT_OVER_TCP)

/* A century: no deadline needs a case for "never", and none overflows, even in nanoseconds. */
#define WEFT_NO_TIME_LIMIT_MS ((size_t)100 * 365 * 24 * 3600 * 1000)

/* A switch that is left to weft. */
#define WEFT_AUTO 2

/* The same for an index. */
#define WEFT_ANY_INDEX 256

/* The ports that one endpoint can use. It is part of the wire protocol. */
#define WEFT_MAX_RAILS 4

/* The lanes that a session can have on each. That is too. */
#define WEFT_MAX_WIDTH 8

/* The sockets that a TCP connection can have for long transfers. The wire depends on it. */
#define WEFT_MAX_STRIPES 8

struct weft_settings {
	size_t transports;
	const char *devices; /* It points into the environment. */
	size_t rails;
	size_t paths; /* 0 leaves it to each port. */
	size_t timeout_ms;
	size_t linger_ms;
	size_t reconnect;
	size_t agent, async_progress;
	size_t repeat_writes; /* 0 or 1, or WEFT_AUTO until a domain knows its client. */
	size_t max_connections; /* 0 leaves it to the transport. */
	size_t unexpected_limit;
	size_t shm_direct_copy, shm_allow_attach;
	size_t shm_stream, shm_non_temporal, shm_dwell; /* 0, 1 or WEFT_AUTO. */
	size_t verbs_direct_rma;
	size_t verbs_shared_queue;
	size_t verbs_max_transfer;
	size_t verbs_relaxed_ordering; /* 0, 1 or WEFT_AUTO. */
	size_t verbs_ud_setup; /* Likewise. */
	size_t verbs_service_level, verbs_partition, verbs_gid_index;
	size_t tcp_ports; /* The first in the low 16 bits and the last above, or 0 for any. */
	size_t tcp_stripes;
	size_t traffic_class;
	size_t cache_entries, cache_size;
	size_t monitor; /* 0, 1 or WEFT_AUTO. */
	size_t follow_regions;
	size_t quirks;
	size_t stats;
	size_t admit_all; /* 0 or 1, or WEFT_AUTO until a domain knows its name. */
	size_t aliases; /* A set of enum weft_alias_set. */
	const char *job_key; /* It points into the environment, and is empty without a key. */

	/* Other providers' choices, which unlike weft's own may match nothing. The texts may be
	 * NULL. */
	const char *verbs_interfaces, *verbs_devices, *tcp_interface;
	size_t preferred_gid_index;
};

enum weft_setting_kind {
	WEFT_SETTING_SWITCH,
	WEFT_SETTING_SWITCH_OR_AUTO,
	WEFT_SETTING_OCTET,
	WEFT_SETTING_INDEX,
	WEFT_SETTING_SERVICE_LEVEL,
	WEFT_SETTING_PARTITION,
	WEFT_SETTING_RAILS,
	WEFT_SETTING_WIDTH,
	WEFT_SETTING_COUNT,
	WEFT_SETTING_BYTES,
	WEFT_SETTING_DURATION,
	WEFT_SETTING_TIME_LIMIT, /* A duration of which 0 gives WEFT_NO_TIME_LIMIT_MS. */
	WEFT_SETTING_TRANSPORTS,
	WEFT_SETTING_PORTS,
	WEFT_SETTING_STRIPES,
	WEFT_SETTING_ALIASES,
	WEFT_SETTING_KEY, /* Kept as text, and never shown. */
	WEFT_SETTING_DEVICES, /* Kept as text, which only the list of ports can check. */
};

/* Tells libfabric which settings exist, so that fi_info -e lists them. */
void weft_settings_declare(struct fi_provider *provider);

/* Reads the environment. A wrong value is logged with the allowed ones, and gives -FI_EINVAL. */
int weft_settings_load(struct weft_settings *settings);

/* What a domain's cache may hold, given this process's limit on locked memory. */
size_t weft_settings_cache_size(const struct weft_settings *settings);

struct weft_setting_view {
	const char *name; /* Without FI_WEFT_. */
	enum weft_setting_kind kind;
	const char *text, *allowed;
	size_t minimum;
	bool given, valid;
};

/* Describes one setting as the environment has it. Returns false past the last. */
bool weft_setting_view(size_t index, struct weft_setting_view *view);

/* Turns text into bytes, milliseconds, 0 or 1, or a set of transports. */
bool weft_setting_parse(enum weft_setting_kind kind, const char *text, size_t *value);

/* inherited.c. Parts of declaring and of loading. */
void weft_inherited_declare(struct fi_provider *provider);
void weft_settings_inherit(struct weft_settings *settings);

/* Whether this host has an interface of that name, in any letter case. */
bool weft_is_interface(struct weft_span name);

/* Without the label of an address, as in eth0:1. */
struct weft_span weft_interface_in(const char *text);

struct weft_inherited_view {
	const char *name, *own; /* Another provider's variable, and weft's for the same. */
	const char *text;
	enum {
		WEFT_INHERITED_UNSET,
		WEFT_INHERITED_FOLLOWED,
		WEFT_INHERITED_OVERRIDDEN,
		WEFT_INHERITED_WRONG,
	} use;
};

/* Returns false past the last. */
bool weft_inherited_view(size_t index, struct weft_inherited_view *view);
