/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weft/base/alias.h"
#include "weft/base/log.h"
#include "weft/base/memlock.h"
#include "weft/base/parse.h"

#define NS_PER_MS 1000000
#define LAST_SERVICE_LEVEL 15

struct setting {
	const char *name;
	enum weft_setting_kind kind;
	size_t field;
	const char *fallback;
	size_t minimum;
	const char *help;
};

#define FIELD(member) offsetof(struct weft_settings, member)

static const struct setting table[] = {
	{"TRANSPORTS", WEFT_SETTING_TRANSPORTS, FIELD(transports), "shm,verbs,tcp", 0,
	 "The transports that may carry data to other endpoints"},
	{"DEVICES", WEFT_SETTING_DEVICES, FIELD(devices), "", 0,
	 "The RDMA ports and network interfaces that may be used, if not all"},
	{"RAILS", WEFT_SETTING_RAILS, FIELD(rails), "1", 0,
	 "The ports that an endpoint stripes over and fails over to: its own, and the nearest others"},
	{"PATHS", WEFT_SETTING_WIDTH, FIELD(paths), "auto", 0,
	 "The queue pairs on each port that share a long transfer; auto takes one for each member of a bond"},
	{"TIMEOUT", WEFT_SETTING_TIME_LIMIT, FIELD(timeout_ms), "10s", 0,
	 "How long a peer may be absent, or its host silent, before operations on it fail"},
	{"LINGER", WEFT_SETTING_DURATION, FIELD(linger_ms), "5s", 0,
	 "How long closing an endpoint may wait to deliver what it has accepted; 0 does not wait"},
	{"RECONNECT", WEFT_SETTING_SWITCH, FIELD(reconnect), "yes", 0,
	 "Replace a broken connection, and send again what it has lost"},
	{"AGENT", WEFT_SETTING_SWITCH, FIELD(agent), "yes", 0,
	 "Have a thread look after connections while the program does not poll"},
	{"ASYNC_PROGRESS", WEFT_SETTING_SWITCH, FIELD(async_progress), "yes", 0,
	 "Have that thread serve transfers that a peer waits for, and wake the peers' for ours"},
	{"REPEAT_WRITES", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(repeat_writes), "auto", 0,
	 "Repeat an RMA write that may have landed already, instead of failing it; auto does for an MPI"},
	{"MAX_CONNECTIONS", WEFT_SETTING_COUNT, FIELD(max_connections), "0", 0,
	 "The connections that an endpoint keeps open; 0 chooses by the device and ulimit"},
	{"UNEXPECTED_LIMIT", WEFT_SETTING_BYTES, FIELD(unexpected_limit), "64MiB", 0,
	 "The memory that an endpoint spends on messages that no receive has matched"},
	{"AS", WEFT_SETTING_ALIASES, FIELD(aliases), "none", 0,
	 "The providers in whose place weft answers; weft_info --env --as sets this and the rest"},
	{"ADMIT_ALL", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(admit_all), "auto", 0,
	 "Take callers that know only an endpoint's IP and port; auto does in another provider's place"},
	{"JOB_KEY", WEFT_SETTING_KEY, FIELD(job_key), "", 0,
	 "Endpoints connect only if this text is the same for both"},
	{"SHM_DIRECT_COPY", WEFT_SETTING_SWITCH, FIELD(shm_direct_copy), "yes", 0,
	 "Copy long messages straight between processes where the kernel permits it"},
	{"SHM_ALLOW_ATTACH", WEFT_SETTING_SWITCH, FIELD(shm_allow_attach), "yes", 0,
	 "Under Yama, let local peers and their relatives attach, as those copies need"},
	{"SHM_STREAM", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(shm_stream), "auto", 0,
	 "Have a sender stream long messages that could be copied directly; auto times both"},
	{"SHM_NON_TEMPORAL", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(shm_non_temporal), "auto", 0,
	 "Write payloads to shared memory past the cache; auto times both"},
	{"SHM_DWELL", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(shm_dwell), "auto", 0,
	 "After a send, let one empty read wait a few microseconds; with auto, while answers come"},
	{"VERBS_DIRECT_RMA", WEFT_SETTING_SWITCH, FIELD(verbs_direct_rma), "yes", 0,
	 "Have the NICs do reads and writes, without the target's processor"},
	{"VERBS_SHARED_QUEUE", WEFT_SETTING_SWITCH, FIELD(verbs_shared_queue), "yes", 0,
	 "Use one receive queue for all connections if the device has such a queue"},
	{"VERBS_MAX_TRANSFER", WEFT_SETTING_BYTES, FIELD(verbs_max_transfer), "1GiB", 4096,
	 "The longest RDMA request, unless the device's own limit is lower"},
	{"VERBS_RELAXED_ORDERING", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(verbs_relaxed_ordering),
	 "auto", 0,
	 "Let the device reorder its accesses to memory; with auto, not where peers write"},
	{"VERBS_UD_SETUP", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(verbs_ud_setup), "auto", 0,
	 "Connect RDM endpoints by a handshake over UD; with auto, only where rdma_cm cannot"},
	{"VERBS_SERVICE_LEVEL", WEFT_SETTING_SERVICE_LEVEL, FIELD(verbs_service_level), "0", 0,
	 "The service level of connections that are set up over UD"},
	{"VERBS_PARTITION", WEFT_SETTING_PARTITION, FIELD(verbs_partition), "auto", 0,
	 "Their partition; with auto, that of the address, or the first with full membership"},
	{"VERBS_GID_INDEX", WEFT_SETTING_INDEX, FIELD(verbs_gid_index), "auto", 0,
	 "Their source GID on RoCE; with auto, the address's, by RoCE v2 if there is a choice"},
	{"TCP_PORTS", WEFT_SETTING_PORTS, FIELD(tcp_ports), "auto", 0,
	 "The ports that an endpoint may take for TCP, unless the program chooses one"},
	{"TCP_STRIPES", WEFT_SETTING_STRIPES, FIELD(tcp_stripes), "4", 0,
	 "The further sockets that a TCP connection opens for long transfers"},
	{"TRAFFIC_CLASS", WEFT_SETTING_OCTET, FIELD(traffic_class), "0", 0,
	 "The type-of-service byte, unless the program chooses one; 0 takes the site's default"},
	{"CACHE_ENTRIES", WEFT_SETTING_COUNT, FIELD(cache_entries), "1024", 0,
	 "The buffers that a domain keeps registered after their use; 0 turns the cache off"},
	{"CACHE_SIZE", WEFT_SETTING_BYTES, FIELD(cache_size), "4GiB", 0,
	 "The memory that a domain keeps registered after its use; 0 turns the cache off"},
	{"MONITOR", WEFT_SETTING_SWITCH_OR_AUTO, FIELD(monitor), "auto", 0,
	 "Watch pinned buffers with userfaultfd; with auto, unless a GPU may fault on them"},
	{"FOLLOW_REGIONS", WEFT_SETTING_SWITCH, FIELD(follow_regions), "yes", 0,
	 "Check that open regions keep their pages, instead of trusting FI_MR_ALLOCATED"},
	{"QUIRKS", WEFT_SETTING_SWITCH, FIELD(quirks), "yes", 0,
	 "Recognise particular clients, such as the MPIs, and adapt to them"},
	{"STATS", WEFT_SETTING_SWITCH, FIELD(stats), "no", 0,
	 "Log a summary of each endpoint's statistics when it is closed"},
};

static const char *const allowed_values[] = {
	[WEFT_SETTING_SWITCH] = "yes or no",
	[WEFT_SETTING_SWITCH_OR_AUTO] = "yes, no or auto",
	[WEFT_SETTING_OCTET] = "a decimal number from 0 to 255",
	[WEFT_SETTING_INDEX] = "a decimal number from 0 to 255, or auto",
	[WEFT_SETTING_SERVICE_LEVEL] = "a number from 0 to 15",
	[WEFT_SETTING_PARTITION] = "a P_Key in hexadecimal, such as 0x8001, or auto",
	[WEFT_SETTING_RAILS] = "a number from 1 to 4",
	[WEFT_SETTING_WIDTH] = "a number from 1 to 8, or auto",
	[WEFT_SETTING_COUNT] = "a number such as 0, 1024 or 4K",
	[WEFT_SETTING_BYTES] = "a size such as 65536, 64K, 64KiB or 1m",
	[WEFT_SETTING_DURATION] = "a time such as 10, 10s or 500ms",
	[WEFT_SETTING_TIME_LIMIT] = "a time such as 10, 10s or 500ms, or 0 for no limit",
	[WEFT_SETTING_TRANSPORTS] = "one or more of shm, verbs and tcp, with commas between them",
	[WEFT_SETTING_PORTS] = "a range such as 50000-50999, one port, or auto",
	[WEFT_SETTING_STRIPES] = "a number from 0 to 8",
	[WEFT_SETTING_ALIASES] =
		"none, or one or more of verbs, verbs;ofi_rxm, tcp and tcp;ofi_rxm, with commas between them",
	[WEFT_SETTING_KEY] = "any text",
	[WEFT_SETTING_DEVICES] =
		"devices, device:ports or interfaces with commas between them, and a ^ before those to exclude",
};

static const struct weft_word transport_names[] = {
	{"shm", WEFT_SHM}, {"verbs", WEFT_VERBS}, {"tcp", WEFT_TCP}, {NULL, 0}};

static struct fi_provider *owner;

static bool parse_milliseconds(struct weft_span text, uint64_t *milliseconds)
{
	uint64_t nanoseconds;

	if (!weft_parse_time(text, &nanoseconds))
		return false;
	*milliseconds = (nanoseconds + NS_PER_MS - 1) / NS_PER_MS;
	return true;
}

static bool parse_time_limit(struct weft_span text, uint64_t *milliseconds)
{
	if (!parse_milliseconds(text, milliseconds))
		return false;
	if (!*milliseconds)
		*milliseconds = WEFT_NO_TIME_LIMIT_MS;
	return true;
}

static bool parse_pkey(struct weft_span text, uint64_t *pkey)
{
	char *end;

	text = weft_span_trim(text);
	*pkey = strtoull(text.start, &end, 16);
	return isxdigit((unsigned char)*text.start) && end == text.start + text.length &&
	       *pkey <= UINT16_MAX && *pkey & INT16_MAX;
}

/* iptables writes a range with a colon. */
static bool parse_ports(struct weft_span text, uint64_t *range)
{
	struct weft_span head;
	uint64_t first, last;

	if (!weft_span_cut(&text, memchr(text.start, ':', text.length) ? ":" : "-", &head))
		text = head;
	if (!weft_parse_count(head, &first) || !weft_parse_count(text, &last))
		return false;
	*range = last << 16 | first;
	return first && first <= last && last <= UINT16_MAX;
}

static bool parse_auto(struct weft_span text, uint64_t meaning, uint64_t *value)
{
	return weft_parse_word((const struct weft_word[]){{"auto", meaning}, {NULL, 0}}, text,
			       value);
}

bool weft_setting_parse(enum weft_setting_kind kind, const char *text, size_t *value)
{
	struct weft_span span = weft_span_of(text);

	switch (kind) {
	case WEFT_SETTING_SWITCH:
		return weft_parse_switch(span, value);
	case WEFT_SETTING_SWITCH_OR_AUTO:
		return parse_auto(span, WEFT_AUTO, value) || weft_parse_switch(span, value);
	case WEFT_SETTING_OCTET:
		return weft_parse_count(span, value) && *value <= UINT8_MAX;
	case WEFT_SETTING_INDEX:
		return parse_auto(span, WEFT_ANY_INDEX, value) ||
		       (weft_parse_count(span, value) && *value <= UINT8_MAX);
	case WEFT_SETTING_SERVICE_LEVEL:
		return weft_parse_count(span, value) && *value <= LAST_SERVICE_LEVEL;
	case WEFT_SETTING_PARTITION:
		return parse_auto(span, 0, value) || parse_pkey(span, value);
	case WEFT_SETTING_RAILS:
		return weft_parse_count(span, value) && *value && *value <= WEFT_MAX_RAILS;
	case WEFT_SETTING_WIDTH:
		return parse_auto(span, 0, value) ||
		       (weft_parse_count(span, value) && *value && *value <= WEFT_MAX_WIDTH);
	case WEFT_SETTING_COUNT:
		return weft_parse_count(span, value);
	case WEFT_SETTING_BYTES:
		return weft_parse_bytes(span, value);
	case WEFT_SETTING_DURATION:
		return parse_milliseconds(span, value);
	case WEFT_SETTING_TIME_LIMIT:
		return parse_time_limit(span, value);
	case WEFT_SETTING_TRANSPORTS:
		return weft_parse_set(transport_names, span, value);
	case WEFT_SETTING_PORTS:
		return parse_auto(span, 0, value) || parse_ports(span, value);
	case WEFT_SETTING_STRIPES:
		return weft_parse_count(span, value) && *value <= WEFT_MAX_STRIPES;
	case WEFT_SETTING_ALIASES:
		return weft_parse_aliases(span, value);
	case WEFT_SETTING_KEY:
	case WEFT_SETTING_DEVICES:
		*value = 0;
		return true;
	}
	return false;
}

void weft_settings_declare(struct fi_provider *provider)
{
	owner = provider;
	/* All are strings to libfabric, whose own parsers would take "64K" for 64. */
	for (const struct setting *setting = table; setting < table + WEFT_COUNT(table); setting++)
		fi_param_define(provider, setting->name, FI_PARAM_STRING, "%s: %s (default: %s)",
				setting->help, allowed_values[setting->kind],
				*setting->fallback ? setting->fallback : "none");
	weft_inherited_declare(provider);
}

/* libfabric logs each value that it is asked for, so a secret is read past it. */
static const char *secret_of(const struct setting *setting)
{
	char name[64];

	snprintf(name, sizeof(name), "FI_WEFT_%s", setting->name);
	return getenv(name);
}

static const char *text_of(const struct setting *setting)
{
	const char *text = setting->kind == WEFT_SETTING_KEY ? secret_of(setting) : NULL;

	if (!text && fi_param_get(owner, setting->name, &text))
		return setting->fallback;
	return text && *text ? text : setting->fallback;
}

/* Nobody would ask for the log of a provider that is not listed, so this is always said. */
static bool load_one(const struct setting *setting, void *field)
{
	const char *text = text_of(setting);
	size_t *value = field;

	if (setting->kind == WEFT_SETTING_DEVICES || setting->kind == WEFT_SETTING_KEY) {
		*(const char **)field = text;
		return true;
	}
	if (!weft_setting_parse(setting->kind, text, value))
		weft_tell(FI_LOG_WARN, FI_LOG_CORE, "FI_WEFT_%s is \"%s\", but must be %s",
			  setting->name, text, allowed_values[setting->kind]);
	else if (*value < setting->minimum)
		weft_tell(FI_LOG_WARN, FI_LOG_CORE,
			  "FI_WEFT_%s is \"%s\", but must be at least %zu", setting->name, text,
			  setting->minimum);
	else
		return true;
	return false;
}

int weft_settings_load(struct weft_settings *settings)
{
	int status = 0;

	/* Carry on after a wrong value, so that one run reports them all. */
	for (const struct setting *setting = table; setting < table + WEFT_COUNT(table); setting++)
		if (!load_one(setting, (char *)settings + setting->field))
			status = -FI_EINVAL;
	settings->async_progress &= settings->agent;
	weft_settings_inherit(settings);
	return status;
}

/* The other half of a limit on locked memory is for the pools, and for transfers under way. */
size_t weft_settings_cache_size(const struct weft_settings *settings)
{
	return weft_min(settings->cache_size, weft_memlock_limit() / 2);
}

bool weft_setting_view(size_t index, struct weft_setting_view *view)
{
	size_t value;

	if (index >= WEFT_COUNT(table))
		return false;
	const struct setting *setting = &table[index];
	*view = (struct weft_setting_view){.name = setting->name,
					   .kind = setting->kind,
					   .text = text_of(setting),
					   .allowed = allowed_values[setting->kind],
					   .minimum = setting->minimum};
	view->given = view->text != setting->fallback;
	view->valid = weft_setting_parse(view->kind, view->text, &value) && value >= view->minimum;
	return true;
}
