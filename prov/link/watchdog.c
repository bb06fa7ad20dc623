/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/link/watchdog.h"

#define SHORTEST_BEAT_MS 25
#define SLOW_BEATS_PER_TIMEOUT 4
#define QUICK_BEATS_PER_TIMEOUT 10
#define LONGEST_QUICK_BEAT_MS 300
#define BEATS_PER_DETOUR 3
#define REFUSALS_OF_THE_DEAD 8

/* These let a probe that leaves just after an outage of a whole timeout be answered. */
#define QUICK_BEATS_OF_GRACE 2

enum probe {
	FIRST,
	LATEST,
	FIRST_ELSEWHERE, /* On another path than the first. */
	PROBES
};

uint64_t weft_slow_beat_ms(const struct weft_settings *settings)
{
	return weft_max(settings->timeout_ms / SLOW_BEATS_PER_TIMEOUT, SHORTEST_BEAT_MS);
}

uint64_t weft_quick_beat_ms(const struct weft_settings *settings)
{
	return weft_min(weft_max(settings->timeout_ms / QUICK_BEATS_PER_TIMEOUT, SHORTEST_BEAT_MS),
			LONGEST_QUICK_BEAT_MS);
}

/* If we rarely poll, a probe may only just have left, and the host has had no time to answer. */
static bool has_fresh_probe(const struct weft_watchdog *watchdog, uint64_t since_ms)
{
	for (size_t i = 0; watchdog->probes && i < PROBES; i++)
		if (watchdog->probes[i].lane && watchdog->probes[i].lane->advanced_at_ms > since_ms)
			return true;
	return false;
}

enum weft_verdict_on_silence weft_watchdog_beat(struct weft_watchdog *watchdog,
						const struct weft_settings *settings,
						uint64_t beat_ms)
{
	uint64_t now_ms = weft_clock_ms();
	bool counts = watchdog->beat_at_ms && !has_fresh_probe(watchdog, now_ms - beat_ms / 2);

	if (now_ms < watchdog->beat_at_ms) {
		/* The beats may have become quicker. */
		watchdog->beat_at_ms = weft_min(watchdog->beat_at_ms, now_ms + beat_ms);
		return WEFT_SILENCE_IS_BRIEF;
	}
	watchdog->beat_at_ms = now_ms + beat_ms;
	if (!counts)
		return WEFT_SILENCE_IS_BRIEF;
	watchdog->silent_ms += (int64_t)beat_ms;
	if (watchdog->silent_ms >
	    (int64_t)(settings->timeout_ms + QUICK_BEATS_OF_GRACE * weft_quick_beat_ms(settings)))
		return WEFT_SILENCE_IS_FINAL;
	int64_t beats = watchdog->silent_ms / (int64_t)beat_ms;
	if (beats < 2)
		return WEFT_SILENCE_IS_BRIEF;
	return beats % BEATS_PER_DETOUR ? WEFT_SILENCE_NEEDS_PROBE : WEFT_SILENCE_NEEDS_DETOUR;
}

static enum probe choose(const struct weft_link *probes, struct weft_path path)
{
	if (!probes[FIRST].lane)
		return FIRST;
	return probes[FIRST_ELSEWHERE].lane || weft_path_equal(probes[FIRST].path, path)
		       ? LATEST
		       : FIRST_ELSEWHERE;
}

/*
 * The first probe on each of two paths stays out, in case the host is slow. Later ones replace each
 * other, in case the network loses packets.
 */
struct weft_link *weft_watchdog_next_probe(struct weft_watchdog *watchdog,
					   struct weft_pool_set *buffers, struct weft_path path)
{
	const size_t size = PROBES * sizeof(*watchdog->probes);

	if (watchdog->probes)
		return &watchdog->probes[choose(watchdog->probes, path)];
	watchdog->probes = weft_pool_set_get(buffers, size);
	return watchdog->probes ? memset(watchdog->probes, 0, size) : NULL;
}

void weft_watchdog_excuse(struct weft_watchdog *watchdog, uint64_t beat_ms)
{
	for (size_t i = 0; watchdog->probes && i < PROBES; i++)
		if (watchdog->probes[i].lane)
			return;
	watchdog->silent_ms -= (int64_t)beat_ms;
}

bool weft_watchdog_on_event(struct weft_watchdog *watchdog, const struct weft_lane_event *event,
			    struct weft_path *path)
{
	for (size_t i = 0; watchdog->probes && i < PROBES; i++) {
		if (watchdog->probes[i].lane != event->lane)
			continue;
		*path = watchdog->probes[i].path;
		weft_link_close(&watchdog->probes[i]);
	}
	return event->error == FI_ECONNREFUSED;
}

/* A listener may be overrun for a moment, and some drivers report a silent host in the same way. */
bool weft_watchdog_suspects(struct weft_watchdog *watchdog, const struct weft_lane_event *event)
{
	if (!event->may_lack_listener)
		watchdog->refusals = 0;
	else if (watchdog->was_reassured && watchdog->silent_ms <= 0 &&
		 watchdog->refusals < REFUSALS_OF_THE_DEAD)
		watchdog->refusals++;
	return watchdog->refusals == REFUSALS_OF_THE_DEAD;
}

void weft_watchdog_drop_probes(struct weft_watchdog *watchdog)
{
	if (!watchdog->probes)
		return;
	for (size_t i = 0; i < PROBES; i++)
		weft_link_close(&watchdog->probes[i]);
	weft_pool_put(watchdog->probes);
	watchdog->probes = NULL;
}

void weft_watchdog_reassure(struct weft_watchdog *watchdog, const struct weft_settings *settings)
{
	weft_watchdog_drop_probes(watchdog);
	watchdog->was_reassured = true;
	watchdog->silent_ms =
		-(int64_t)weft_min(weft_slow_beat_ms(settings),
				   QUICK_BEATS_PER_TIMEOUT * weft_quick_beat_ms(settings));
}

void weft_watchdog_stop(struct weft_watchdog *watchdog)
{
	weft_watchdog_drop_probes(watchdog);
	*watchdog = (struct weft_watchdog){0};
}

static struct weft_heard_host *place_of(struct weft_heard_hosts *hosts, struct weft_address host)
{
	host.port = 0;
	return &hosts->by_hash[weft_address_hash(&host) % WEFT_COUNT(hosts->by_hash)];
}

void weft_hosts_hear(struct weft_heard_hosts *hosts, const struct weft_address *sender)
{
	*place_of(hosts, *sender) = (struct weft_heard_host){*sender, weft_clock_ms()};
}

bool weft_watchdog_heed(struct weft_watchdog *watchdog, struct weft_heard_hosts *hosts,
			const struct weft_address *peer, uint64_t beat_ms)
{
	const struct weft_heard_host *host = place_of(hosts, *peer);
	uint64_t now_ms = weft_clock_ms();
	int64_t before_beat_ms = (int64_t)(now_ms - host->at_ms - beat_ms);

	if (!watchdog->beat_at_ms || now_ms < watchdog->beat_at_ms ||
	    !weft_address_same_ip(&host->address, peer) || before_beat_ms >= watchdog->silent_ms)
		return false;
	watchdog->silent_ms = before_beat_ms;
	return true;
}
